"""Tensors from files: each is read as what it is, or refused with the cause."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
from support import load

import specrun
from specrun.tensors.tensor import build

VALUES = np.array([[0.5, 1, -1.5, 2], [3, -4, 6, 0]], np.float32)
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n"


def read(folder, file, dtype):
    (case,) = load(f"inputs: {{x: {{dtype: {dtype}, file: {file}}}}}\ncompute: x", folder=folder)
    return build(case.inputs[0], 0).values.astype(np.float32).tolist()


def save_safetensors(path, dtype, shape, data):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "float4_e2m1fn"])
def test_what_numpy_saves_is_read_back(tmp_path, name, dtype):
    (np.save if name == "x.npy" else np.savez)(tmp_path / name, VALUES.astype(getattr(ml_dtypes, dtype)))
    assert read(tmp_path, name, dtype) == VALUES.tolist()


def test_float8_e5m2_is_known_by_its_header_and_converted(tmp_path):
    np.save(tmp_path / "x.npy", VALUES.astype(ml_dtypes.float8_e5m2))
    assert read(tmp_path, "x.npy", "float8_e4m3fn") == read(tmp_path, "x.npy", "float32") == VALUES.tolist()


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
@pytest.mark.parametrize(
    ("saved", "declared"),
    [
        ("bfloat16", "float16"),
        ("bfloat16", "int16"),
        ("bfloat16", "float32"),
        ("float8_e4m3fn", "float8_e5m2"),
        ("float8_e4m3fn", "int8"),
        ("float8_e4m3fn", "float4_e2m1fn"),
    ],
)
def test_raw_bytes_are_not_taken_for_another_dtype(tmp_path, name, saved, declared):
    (np.save if name == "x.npy" else np.savez)(tmp_path / name, VALUES.astype(getattr(ml_dtypes, saved)))
    with pytest.raises(specrun.SpecrunError, match=r"raw \d-byte values|more than the 4 bits"):
        read(tmp_path, name, declared)


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e5m2", "bfloat16"])
def test_what_safetensors_saves_from_torch(tmp_path, dtype):
    torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    safetensors.save_file({"x": torch.tensor(VALUES).to(getattr(torch, dtype))}, tmp_path / "x.safetensors")
    assert read(tmp_path, "x.safetensors", dtype) == read(tmp_path, "x.safetensors", "float32") == VALUES.tolist()


def test_packed_float4_from_torch(tmp_path):
    torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    pairs = torch.tensor([[0x21, 0x4B], [0xE5, 0x07]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    safetensors.save_file({"x": pairs}, tmp_path / "x.safetensors")
    assert read(tmp_path, "x.safetensors", "float4_e2m1fn") == VALUES.tolist()


@pytest.mark.parametrize(("name", "dtype"), [("F6_E2M3", "float6_e2m3fn"), ("F6_E3M2", "float6_e3m2fn")])
def test_packed_float6(tmp_path, name, dtype):
    patterns = VALUES.astype(getattr(ml_dtypes, dtype)).view(np.uint8).ravel().tolist()
    data = sum(pattern << 6 * place for place, pattern in enumerate(patterns)).to_bytes(6, "little")
    save_safetensors(tmp_path / "x.safetensors", name, [2, 4], data)
    assert read(tmp_path, "x.safetensors", dtype) == VALUES.tolist()


def test_a_header_that_contradicts_itself(tmp_path):
    save_safetensors(tmp_path / "x.safetensors", "F32", [1], bytes(8))
    with pytest.raises(specrun.SpecError, match="gives 8 bytes to a tensor of 4"):
        read(tmp_path, "x.safetensors", "float32")


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_a_damaged_file_gets_its_cause(tmp_path, name):
    np.save(tmp_path / "x.npy", VALUES)
    np.savez(tmp_path / "x.npz", VALUES)
    save_safetensors(tmp_path / "x.safetensors", "F32", [2, 4], VALUES.tobytes())
    whole = (tmp_path / name).read_bytes()
    damaged = [(whole[:length], "truncated") for length in (3, 9, 40, -1)]
    for data, cause in [*damaged, (b"", "empty"), (LFS_POINTER.encode(), "git lfs pull"), (b"1,2,3,4,5", "it is no")]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(specrun.SpecError, match=cause):
            read(tmp_path, name, "float32")


def test_a_spec_that_is_a_pointer_is_not_passed_over(tmp_path):
    (tmp_path / "t.yaml").write_text(LFS_POINTER)
    with pytest.raises(specrun.SpecError, match="git lfs pull"):
        specrun.run(tmp_path, in_process=True)


@pytest.mark.parametrize("tests", ["\t- name: a", "-\tname: a", "  - name: a\n\tcompute: x", "  - compute: |\n\t\tx"])
def test_a_tab_in_a_spec_is_named(tmp_path, tests):
    (tmp_path / "t.yaml").write_text(f"specrun: 1\ntests:\n{tests}\n")
    with pytest.raises(specrun.SpecError, match="this is a tab"):
        specrun.run(tmp_path, in_process=True)

from support import ROOT

import specrun


def test_the_catalogue_passes():
    results = specrun.run(ROOT / "specs", backend="cuda")
    failures = [f"{result.id}: {result.message}" for result in results if result.failed]
    assert not failures, f"{len(failures)} of {len(results)} cases failed; the first are:\n" + "\n".join(failures[:20])
    assert sum(result.outcome == "passed" for result in results) > len(results) / 2


def test_tf32_is_really_used(cuda):
    specs = [ROOT / "specs" / family / "tf32.yaml" for family in ("matmul", "conv")]
    results = specrun.run(specs, backend="cuda", keyword="is_not_close", known_failures=False)
    assert {result.outcome for result in results} == {"passed" if "tf32" in cuda.info.features else "skipped"}

"""Whole models as references: python benchmarks/reference_models.py [--device cuda] [NAME...]

Each must pass against itself, and fail with one layer's weights 2% off. It needs `pip install transformers timm`.
"""

import argparse
import copy
import time

import torch

import specrun


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes))
    return model, torch.randint(256, (2, 32)), "model.layers.0.self_attn.o_proj.weight"


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=256, n_embd=128, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(config), torch.randint(256, (2, 32)), "transformer.h.0.mlp.c_fc.weight"


def resnet18():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True), torch.randn(8, 3, 64, 64), "layer4.1.conv2.weight"


MODELS = {build.__name__: build for build in (llama, gpt2, resnet18)}


def verdict(candidate, model, x, **options):
    start = time.process_time()
    try:
        found = f"passed, detects {specrun.assert_accurate(candidate(x), model, x, **options).detects:.2g}"
    except AssertionError as error:
        outcome = "inconclusive" if isinstance(error, specrun.InconclusiveError) else "failed"
        found = f"{outcome}: {str(error).splitlines()[0]}"
    return f"{time.process_time() - start:5.1f} s  {found}"


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=MODELS, help="only these models")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--wide", action="store_true", help="demand that norms and activations compute in float32")
    options = parser.parse_args()
    wide = {"intermediates": "float32"} if options.wide else {}
    for name in options.names or MODELS:
        torch.manual_seed(0)
        model, x, layer = MODELS[name]()
        for dtype in (torch.float32, torch.bfloat16):
            model, x = model.eval().to(options.device, dtype), x.to(options.device)
            x, spoiled = x.to(dtype) if x.is_floating_point() else x, copy.deepcopy(model)
            spoiled.get_parameter(layer).mul_(1.02)
            for label, candidate in (("itself", model), ("2% off", spoiled)):
                print(f"{name:9}{dtype!s:15}{label:7}{verdict(candidate, model, x, **wide)}", flush=True)


if __name__ == "__main__":
    main()

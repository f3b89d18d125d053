"""Greedy generation with DistilGPT-2 on the lazy device, checked against eager.

It downloads the model (350 MB). Run it with `python examples/lazy_generate.py [--report]`.
"""

import argparse

import transformers

import aten_xla

MODEL = "distilbert/distilgpt2"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--report", action="store_true", help="print the metrics in full")
options = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
prompt = tokenizer("The quick brown fox", return_tensors="pt")
settings = dict(max_new_tokens=16, do_sample=False, pad_token_id=tokenizer.eos_token_id)
expected = model.generate(**prompt, **settings)[0].tolist()

device = aten_xla.device()
tokens = model.to(device).generate(**prompt.to(device), **settings)[0].tolist()

print(tokenizer.decode(tokens))
counters = aten_xla.metrics.counters()
fallbacks = sum(count for name, count in counters.items() if name.startswith("aten::"))
print(f"{counters['compiles']} compiles, {fallbacks} fallbacks")
if options.report:
    print(aten_xla.metrics.report())
if tokens != expected:
    raise SystemExit(f"eager gave other tokens: {tokenizer.decode(expected)!r}")

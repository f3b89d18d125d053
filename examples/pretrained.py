"""Run pretrained models through XLA, unchanged, and compare them with eager.

Needs `transformers` (in the `dev` extra), and downloads about 700 MB on the first run.
"""

import torch
import transformers as hf

import aten_xla

TEXT = "XLA compiles this sentence, and PyTorch agrees with the answer."
MODELS = {
    "distilbert/distilgpt2": hf.AutoModelForCausalLM,
    "distilbert/distilbert-base-uncased": hf.AutoModelForMaskedLM,
    "microsoft/resnet-50": hf.AutoModelForImageClassification,
}

for name, loader in MODELS.items():
    model = loader.from_pretrained(name).eval()
    if model.main_input_name == "pixel_values":
        inputs = {"pixel_values": torch.randn(2, 3, 224, 224)}
    else:
        inputs = hf.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    aten_xla.metrics.reset()
    compiled = torch.compile(model, backend="aten_xla", options={"strict": True})
    with torch.no_grad():
        expected, actual = model(**inputs).logits, compiled(**inputs).logits
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
    counters = aten_xla.metrics.counters()
    print(
        f"{name}: largest difference {(actual - expected).abs().max():.1e}, no fallback, "
        f"{counters['compiles']} compile(s), {counters['weight_copies']} weights copied"
    )

"""Export DistilBERT and ResNet-50 by all three routes, and run them at other batch sizes.

python examples/export_pretrained.py [distilbert] [resnet]

Needs transformers and the extra [onnx]. The first run downloads the models.
"""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import torch
import transformers
from safetensors.numpy import load_file

import aten_xla


def text(batch):
    mask = torch.ones(batch, 16, dtype=torch.long)
    mask[0, 11:] = 0
    return {"input_ids": torch.randint(1000, 20000, (batch, 16)), "attention_mask": mask}


def images(batch):
    return {"pixel_values": torch.randn(batch, 3, 224, 224)}


# For each: how to load it, its name on the hub, how to make inputs, and the output to compare.
MODELS = {
    "distilbert": (
        transformers.AutoModel,
        "distilbert/distilbert-base-uncased",
        text,
        "last_hidden_state",
    ),
    "resnet": (
        transformers.AutoModelForImageClassification,
        "microsoft/resnet-50",
        images,
        "logits",
    ),
}


def as_jax(model, example, dynamic_shapes, output, folder):
    fn, params = aten_xla.to_jax(model, (), dynamic_shapes, kwargs=example)
    jitted = jax.jit(fn)
    return lambda inputs: jitted(params, **inputs)[output]


def as_stablehlo(model, example, dynamic_shapes, output, folder):
    aten_xla.export_stablehlo(model, (), folder, dynamic_shapes, kwargs=example)
    # From here on, neither torch nor aten_xla is needed.
    program = jax.export.deserialize(bytearray((folder / "program.jaxexport").read_bytes()))
    weights = load_file(folder / "weights.safetensors")

    def run(inputs):
        # Token ids are int64. The images need no such mode.
        with jax.enable_x64(any(array.itemsize == 8 for array in inputs.values())):
            return program.call(weights, **inputs)[output]

    return run


def as_onnx(model, example, dynamic_shapes, output, folder):
    aten_xla.export_onnx(model, (), folder / "model.onnx", dynamic_shapes, kwargs=example)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda inputs: session.run(None, inputs)[0]


def main(names):
    torch.manual_seed(0)
    for name in names:
        loader, repository, make_inputs, output = MODELS[name]
        model = loader.from_pretrained(repository).eval()
        example, batch = make_inputs(2), torch.export.Dim("batch")
        dynamic_shapes = {key: {0: batch} for key in example}
        trials = [make_inputs(size) for size in (1, 3)]
        with torch.no_grad():
            truths = [model(**inputs)[output].numpy() for inputs in trials]
        for route in (as_jax, as_stablehlo, as_onnx):
            with tempfile.TemporaryDirectory() as folder:
                run = route(model, example, dynamic_shapes, output, Path(folder))
                for inputs, truth in zip(trials, truths):
                    result = np.asarray(run({key: each.numpy() for key, each in inputs.items()}))
                    np.testing.assert_allclose(result, truth, rtol=1e-4, atol=1e-4)
                    error = np.abs(result - truth).max()
                    print(
                        f"{name} {route.__name__}, batch {len(truth)}: within {error:.0e} of eager"
                    )


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)

"""A directly built vision-language model sees what transformers does, in our own reader, in optimum and in GenAI."""

import functools

import numpy as np
import openvino as ov
import openvino_genai as genai
import pytest
import torch
from PIL import Image

from wcompress import compress_checkpoint
from wcompress.data.media import Media
from wcompress.ir.files import folder_files
from wcompress.runtime.model import LoadedModel
from wcompress.runtime.pictures import feeds_after, reader_for
from wcompress.runtime.runner import Runner

from ...graphs import relative_error
from .decoders import EXACT
from .seeing import SEEING, in_torch, processed, write_photos

QUESTION = "What is in this picture, and what lies beside that? Say all that you can see of it."


@pytest.fixture(scope="module")
def exported(seeing, tmp_path_factory):
    @functools.cache
    def folder(name):
        output = tmp_path_factory.mktemp("exported") / "model"
        compress_checkpoint(seeing(name), output, weight_format="fp32", exporter="direct")
        return output

    return folder


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos") / "some", 1) / "0.png"


@pytest.mark.parametrize("name", SEEING)
def test_a_picture_and_then_tokens_through_the_cache_give_the_logits_of_transformers(seeing, exported, photo, name):
    inputs, model, steps = processed(seeing(name), photo, QUESTION), in_torch(seeing(name)), 4
    answer = model.generate(
        **inputs, max_new_tokens=steps, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    loaded = LoadedModel.of_files(folder_files(exported(name)))
    reader, language = reader_for(loaded), Runner(loaded.parts["language"])
    feeds = reader.prompt(Media(photo, QUESTION))
    assert (
        relative_error(language(feeds)[0], model(**inputs).logits.detach().numpy()) < 2e-3
    )  # Pillow resizes its own way
    for token, logits in zip(answer.sequences[0, -steps:], answer.logits[1:], strict=False):
        feeds = feeds_after(reader, feeds, np.array([[token]]))
        assert relative_error(language(feeds)[0][:, -1], logits.numpy()) < 2e-3


@pytest.mark.parametrize("name", SEEING)
@pytest.mark.first_case
def test_optimum_runs_it_with_a_padded_row(seeing, exported, photo, name):
    import transformers as hf
    from optimum.intel import OVModelForVisualCausalLM

    processor = hf.AutoProcessor.from_pretrained(seeing(name))
    turns = [
        [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}] for text in ("Hm?", QUESTION)
    ]
    texts, images = processor.apply_chat_template(turns), [[Image.open(photo)], [Image.open(photo).rotate(90)]]
    inputs = processor(text=texts, images=images, padding=True, padding_side="left", return_tensors="pt")
    if name.startswith("gemma"):
        inputs["position_ids"] = (inputs.attention_mask.cumsum(1) - 1).clamp(min=0)
    is_text = inputs.attention_mask.bool()
    ours = OVModelForVisualCausalLM.from_pretrained(exported(name), ov_config=EXACT)(**inputs).logits
    assert (
        relative_error(ours[is_text].numpy(), in_torch(seeing(name))(**inputs).logits[is_text].detach().numpy()) < 1e-4
    )


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
@pytest.mark.parametrize("name", SEEING)
def test_genai_gives_the_same_tokens(seeing, exported, photo, name, backend):
    import transformers as hf

    inputs = processed(seeing(name), photo, QUESTION)
    wanted = in_torch(seeing(name)).generate(
        **inputs, max_new_tokens=8, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    pipeline = genai.VLMPipeline(exported(name), "CPU", ATTENTION_BACKEND=backend, **EXACT)
    found = pipeline.generate(QUESTION, images=[ov.Tensor(np.array(Image.open(photo)))], max_new_tokens=8)
    assert found.perf_metrics.get_num_input_tokens() == inputs.input_ids.shape[1]
    ids = wanted.sequences[0, inputs.input_ids.shape[1] :]
    assert found.texts[0] == hf.AutoTokenizer.from_pretrained(seeing(name)).decode(ids, skip_special_tokens=True)


def test_gemma_4_hears_as_transformers_does(seeing, exported):
    features, is_present = torch.randn(2, 150, 128), torch.arange(150) < torch.tensor([[150], [91]])
    model = in_torch(seeing("gemma4")).model
    wanted = model.audio_tower(features, is_present)
    tower = Runner(folder_files(exported("gemma4")).read()["audio_embeddings"])
    tokens, is_heard = tower({"input_features": features.numpy(), "input_features_mask": is_present.numpy()})
    np.testing.assert_array_equal(is_heard, wanted.attention_mask)
    assert (
        relative_error(tokens[is_heard], model.embed_audio(wanted.last_hidden_state).detach().numpy()[is_heard]) < 1e-4
    )

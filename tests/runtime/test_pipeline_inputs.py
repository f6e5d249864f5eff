"""What the parts of a pipeline are given, beside what its own libraries give them."""

import shutil

import numpy as np
import optimum.intel as optimum
import pytest
import torch
import transformers as hf

from wcompress.data.dataset import open_dataset
from wcompress.data.media import AudioProcessor, made_up_images
from wcompress.frameworks.optimum import parts_of
from wcompress.runtime.language import LanguageModel, language_roles
from wcompress.runtime.model import LoadedModel
from wcompress.runtime.pictures import answer_to, pictures_of, reader_for, with_answer
from wcompress.runtime.runner import Runner
from wcompress.runtime.speech import transcribe

from ..graphs import EXACT

SETTINGS = {"ov_config": {**EXACT, "KV_CACHE_PRECISION": "f32"}}


def with_a_template_for_pictures(source, folder):
    shutil.copytree(source, folder)
    (folder / "chat_template.jinja").write_text("<image>\n{{ messages[0].content[0].text }}")
    return folder


def test_a_picture_and_its_answer_give_optimums_logits(exported, tmp_path):
    folder, image = with_a_template_for_pictures(exported("llava"), tmp_path / ".model"), next(made_up_images(1))
    image.save(tmp_path / "a.png")
    (tmp_path / "metadata.csv").write_text("file_name,question\na.png,What is it?\n")
    model = optimum.OVModelForVisualCausalLM.from_pretrained(folder, **SETTINGS)
    item = hf.AutoProcessor.from_pretrained(folder)(images=image, text="<image>\nWhat is it?", return_tensors="pt")
    expected = model.generate(**item, max_new_tokens=5, output_logits=True, return_dict_in_generate=True)

    loaded = LoadedModel(parts_of(model), folder)
    reader, language = reader_for(loaded), Runner(loaded.parts["language"])
    prompt = reader.prompt(*pictures_of(open_dataset(tmp_path), 4))
    answer = answer_to(loaded, reader, language, prompt, 5)
    assert answer.tolist() == expected.sequences[:, -5:].tolist()
    language.reset()
    logits = language(with_answer(reader, prompt, answer))[0][0, -5:]
    np.testing.assert_allclose(logits, torch.cat(expected.logits).numpy(), atol=1e-3)


@pytest.mark.hub
def test_a_transcript_is_that_of_transformers(exported):
    folder = exported("openai/whisper-tiny")
    model = optimum.OVModelForSpeechSeq2Seq.from_pretrained(folder, **SETTINGS)
    clip, loaded = next(AudioProcessor(folder, False).made_up(1)), LoadedModel(parts_of(model), folder)
    found = transcribe(loaded, LanguageModel(loaded.parts, language_roles(loaded.parts)), clip, 6)
    expected = model.generate(torch.tensor(clip["input_features"]), max_new_tokens=6)
    assert found.prompt == 4
    assert [token for token in found.words if token != loaded.config["eos_token_id"]] == expected[0].tolist()

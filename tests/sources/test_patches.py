"""When a patched package has changed, an export says so and is still right."""

import os
import re
import sys
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import openvino as ov
import pytest
import timm
import torch
import transformers as hf
from openvino.frontend.pytorch import fx_decoder, ts_decoder
from openvino.frontend.pytorch import utils as frontend
from optimum.exporters.openvino import convert

from wcompress import WcompressError, WcompressWarning
from wcompress.ir.files import folder_files
from wcompress.runtime.feeds import token_feeds
from wcompress.sources.export import launch, patches
from wcompress.sources.export.loading import Loads
from wcompress.sources.export.mapped import leaving_weights_mapped
from wcompress.sources.request import SourceRequest
from wcompress.system.children import child_process

from ..graphs import run
from .test_accounting import EXPERTS, exported, language_model

IDS = np.arange(10, 50)[None]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """A checkpoint whose experts are deferred, and the logits that it gives."""
    folder = language_model(tmp_path_factory.mktemp("mixture") / "in", "mixtral", num_hidden_layers=1, **EXPERTS)
    return folder, hf.AutoModelForCausalLM.from_pretrained(folder)(torch.tensor(IDS)).logits.detach().numpy()


def logits_of(folder):
    files = folder_files(folder, linked=True)
    model = files.read()[""]
    return run(model, token_feeds(model, IDS))[0], bool(files.links[""])


def with_own(function, **names):
    """Its globals as they are now, so that it no longer sees a patch: as if it had imported those names itself."""
    moved = type(function)(function.__code__, function.__globals__ | names, None, function.__defaults__)
    moved.__kwdefaults__ = function.__kwdefaults__
    return moved


def rename_the_converter(monkeypatch):
    monkeypatch.setattr(frontend, "ivalue_to_constant", with_own(frontend.ivalue_to_constant))
    for decoder in (ts_decoder, fx_decoder):  # which are imported by now, as they would be under the new name
        monkeypatch.setattr(decoder, "ivalue_to_constant", frontend.ivalue_to_constant, raising=False)
    monkeypatch.delattr(frontend, "torch_tensor_to_ov_const")


def bypass_the_converter(monkeypatch):
    monkeypatch.setattr(ts_decoder, "ivalue_to_constant", with_own(frontend.ivalue_to_constant))


def copy_the_stacks(monkeypatch):
    """Every patch runs, but the converter is given a copy of memory that was never filled."""

    def copied(value, shared_memory=True):
        is_stack = isinstance(value, torch.Tensor) and value.ndim == 3
        return frontend.ivalue_to_constant(value.clone() if is_stack else value, shared_memory and not is_stack)

    monkeypatch.setattr(ts_decoder, "ivalue_to_constant", copied)


def bypass_tracing(monkeypatch):
    monkeypatch.setattr(
        ts_decoder, "torch", SimpleNamespace(**vars(torch) | {"jit": SimpleNamespace(**vars(torch.jit))})
    )


def bypass_saving(monkeypatch):
    monkeypatch.setattr(convert, "_save_model", with_own(convert._save_model))


@pytest.mark.parametrize(
    ("change", "package", "finding"),
    [
        (rename_the_converter, "openvino", "torch_tensor_to_ov_const is missing"),
        (bypass_the_converter, "openvino", "torch_tensor_to_ov_const was not called"),
        (copy_the_stacks, "openvino", "was not given every stack of experts"),
        (bypass_tracing, "torch", "could not run an operation"),
        (bypass_saving, "optimum-intel", "save_model was not called for openvino_model.xml"),
    ],
)
def test_a_patch_that_misses_gives_a_plain_export(mixture, tmp_path, monkeypatch, change, package, finding):
    (source := tmp_path / "in").symlink_to(mixture[0])
    change(monkeypatch)
    output, (note,) = exported(source, links=True)
    assert f"with {package} {version(package)}, " in note
    assert finding in note
    logits, is_linked = logits_of(output)
    assert not is_linked
    np.testing.assert_allclose(logits, mixture[1], atol=1e-4)


def test_the_installed_packages_fit_every_patch(mixture):
    output, notes = exported(mixture[0], links=True)
    logits, is_linked = logits_of(output)
    assert (notes, is_linked) == ([], True)
    np.testing.assert_allclose(logits, mixture[1], atol=1e-4)


@pytest.mark.slow
def test_the_warning_reaches_the_parent_and_names_the_version(mixture, tmp_path, monkeypatch):
    """Here the name is gone before any of wcompress is imported."""
    (tmp_path / "changed.py").write_text(
        "import runpy, sys; sys.modules.update(openvino_telemetry=None, diffusers=None, sklearn=None)\n"
        "import torch.utils._python_dispatch as d, optimum.exporters.openvino.convert; del d._disable_current_modes\n"
        "runpy.run_module('wcompress.sources.export.process', run_name='__main__')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(launch, "child_process", lambda _module, *arguments: child_process("changed", *arguments))
    with pytest.warns(WcompressWarning, match=re.escape(f"with torch {version('torch')}, ") + r"\S+ is missing"):
        launch.export_model(str(mixture[0]), "mixture", tmp_path, SourceRequest.checked(mixture[0]), links=True)
    np.testing.assert_allclose(logits_of(tmp_path)[0], mixture[1], atol=1e-4)


@pytest.mark.parametrize(
    ("target", "replacement", "finding"),
    [
        (patches.EXPORT_MODELS, None, "is missing"),
        (patches.SKIP_TRACE_CHECK, None, "is missing"),
        (patches.SKIP_TRACE_CHECK, True, "is not a function"),
        (patches.SAVE_MODEL, lambda path, model: None, "takes (path, model) and not (model, output_model, ...)"),
        (patches.SAVE_MODEL, ov.serialize, "takes (model, xml_path"),
        (patches.TO_CONSTANT, lambda torch_t, shared_memory, dtype: None, "takes (torch_t, shared_memory, dtype)"),
        (patches.FREEZE, None, "is missing"),
        (patches.DISPATCH_MODE, None, "is missing"),
        (patches.PAUSE_MODES, lambda kinds: None, "takes (kinds)"),
    ],
)
def test_each_name_and_signature_is_checked_first(tmp_path, monkeypatch, target, replacement, finding):
    if replacement is None:
        monkeypatch.delattr(sys.modules[target.module], target.path)
    else:
        monkeypatch.setattr(sys.modules[target.module], target.path, replacement)
    before = dict(vars(convert)), dict(vars(torch.jit)), dict(vars(frontend))
    with pytest.raises(patches.Mismatch, match=re.escape(f"{target} {finding}")):
        leaving_weights_mapped(tmp_path, has_experts=True).__enter__()
    assert (vars(convert), vars(torch.jit), vars(frontend)) == before


LOAD = hf.PreTrainedModel.from_pretrained.__func__


def renamed_path(cls, checkpoint, **options):
    return LOAD(cls, checkpoint, **options)


def without_a_report(cls, pretrained_model_name_or_path, output_loading_info=False, **options):
    return LOAD(cls, pretrained_model_name_or_path, **options)


def without_the_option(cls, pretrained_model_name_or_path):
    return LOAD(cls, pretrained_model_name_or_path)


@pytest.mark.export
@pytest.mark.parametrize(
    ("owner", "loader", "finding"),
    [
        (hf.PreTrainedModel, renamed_path, "takes (checkpoint, options)"),
        (hf.PreTrainedModel, without_a_report, "does not report"),
        (hf.PreTrainedModel, without_the_option, "does not report"),
        (hf.LlamaForCausalLM, LOAD, "was not called"),
    ],
)
def test_a_load_that_cannot_be_watched_is_refused(tmp_path, monkeypatch, owner, loader, finding):
    language_model(tmp_path)
    monkeypatch.setattr(owner, "from_pretrained", classmethod(loader))

    def export():
        with (loads := Loads(str(tmp_path))).checked():
            hf.LlamaForCausalLM.from_pretrained(tmp_path)
        loads.check_export(tmp_path)

    with pytest.raises(WcompressError, match=f"not be compared with its checkpoint.*{hf.__version__}") as refusal:
        export()
    assert finding in str(refusal.value)


def test_a_timm_load_that_cannot_be_watched_is_refused(tmp_path, monkeypatch):
    model = timm.create_model("test_resnet").eval()
    timm.models.save_for_hf(model, tmp_path / "in", safe_serialization=True)
    monkeypatch.setattr(type(model), "load_state_dict", torch.nn.Module.load_state_dict)
    with pytest.raises(WcompressError, match="load_state_dict was not called"):
        exported(tmp_path / "in")

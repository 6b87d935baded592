"""The models that Python tests share."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from harness.minilm import NO_HUB_NOTICE, Export, export_minilm
from harness.release import released_export


@pytest.fixture(scope="session")
def minilm_export() -> Export:
    """Exports at most once for each version of the exporter, and keeps the result in .cache/."""
    export = export_minilm()
    if not export.trained:
        warnings.warn(NO_HUB_NOTICE, stacklevel=1)
    return export


@pytest.fixture(scope="session")
def minilm_folder(minilm_export: Export) -> Path:
    """The model folder of all-MiniLM-L6-v2, named `minilm`. Tests must not change it."""
    return minilm_export.folder


@pytest.fixture(scope="session")
def minilm_reference(minilm_export: Export) -> Callable[..., np.ndarray]:
    """(input_ids, token_type_ids=None) of one sequence -> its eager embedding, float32 [384]."""
    from harness.eager import EagerEmbedder

    return EagerEmbedder(minilm_export.source)


@pytest.fixture(scope="session")
def package_export() -> Export:
    """A folder of format 1, with a compiled package. Tests must not change it."""
    try:
        return released_export()
    except FileNotFoundError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def text_sources(tmp_path_factory) -> dict[str, Path]:
    """A tiny model for each text task, as its library saved it."""
    import text_models

    root = tmp_path_factory.mktemp("sources")
    return {task: text_models.save_source(root / task, task) for task in text_models.TASKS}


@pytest.fixture(scope="session")
def text_folders(text_sources, tmp_path_factory) -> Path:
    """A folder of their model folders, each named after its task. Tests must not change it."""
    import text_models

    root = tmp_path_factory.mktemp("text")
    for task, source in text_sources.items():
        text_models.write_folder(root / task, source, task)
    return root


@pytest.fixture(scope="session")
def text_server(text_folders):
    from serving import Served

    with Served(text_folders) as server:
        yield server

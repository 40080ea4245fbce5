"""Binds the plug-ins that one cell's settings name, and describes the cell's model."""

import functools
import json
from typing import Any, NamedTuple

from sweep.data.dataset import DataShape
from sweep.data.tasks.source import Data
from sweep.grid.cells import ExtraMetric
from sweep.plugins.collection import DataContext, ModelContext, Plugins
from sweep.plugins.packing import Bound
from sweep.settings.columns import CELL_COLUMNS, RUN_COLUMNS, STATISTICS, is_metric, run_measures
from sweep.settings.declared import GRID_KEYS, ROLES
from sweep.settings.model import CellModel, ModelSpec
from sweep.settings.registry import EXTRA_METRICS, MLP, PLUGIN_NAME
from sweep.settings.values import Settings

_NOT_IN_IDS = ("rank_by", "metrics")

_shared = functools.lru_cache(4096)(lambda value: value)  # so that many cells hold one copy


class Binding(NamedTuple):
    training: Settings  # as ids hash them: plug-ins by fingerprint, and any objective as the loss
    plugins: tuple[Bound, ...]
    models: tuple[CellModel, ...]  # for each fold
    metrics: tuple[ExtraMetric, ...]


def bind_cell(settings: Settings, data: Data, plugins: Plugins) -> Binding:
    """Validates a cell's plug-ins, each with the model or the data that it will meet."""
    binder = _Binder(settings, plugins)
    contexts = binder.bind_model(data.shapes)
    if plugins.are_any:
        binder.bind("loss", data.shapes[0].n_outputs)
        binder.bind("objective", contexts[0])
        binder.bind("optimizer", _weights_alone(contexts[0]))
        binder.bind("schedule")
    metrics = binder.bind_metrics(contexts[0], data.shapes[0].n_train)
    _check_metric_names(metrics, data, plugins)
    models = _shared(tuple(context.model for context in contexts))
    return Binding(binder.training(), tuple(sorted(binder.used)), models, metrics)


class _Binder:
    """Binds one cell's plug-ins setting by setting, and collects what stands for them in its id."""

    def __init__(self, settings: Settings, plugins: Plugins) -> None:
        self.used: set[Bound] = set()
        self._settings = settings
        self._plugins = plugins
        # A plug-in's option may have a built-in setting's name, so the two are kept apart.
        self._built_in = dict(settings)
        self._options = {name: self._built_in.pop(name) for name in plugins.roles if name in settings}

    def training(self) -> dict[str, Any]:
        built_in = self._built_in
        for name in _NOT_IN_IDS:
            built_in.pop(name, None)
        if "objective" in built_in:
            built_in["loss"] = built_in.pop("objective")
        built_in.update(self._options)
        return built_in

    def bind(self, key: str, context: Any = None) -> dict[str, Bound]:
        """Binds the plug-ins that one setting names, and returns them by name."""
        value = self._built_in.get(key, "")
        if ":" not in value:
            return {}
        names = PLUGIN_NAME.findall(value)
        bound = {name: self._plugins.bind(ROLES[key], name, self._settings, context)[0] for name in names}
        self._built_in[key] = PLUGIN_NAME.sub(lambda match: bound[match[0]].fingerprint, value)
        self.used.update(bound.values())
        return bound

    def bind_model(self, shapes: tuple[DataShape, ...]) -> list[ModelContext]:
        """Describes the model of each fold. A user's model is a plug-in of its own for each size of data."""
        activations = self.bind("activation") | self.bind("output_activation")
        name = self._built_in.get("model", MLP)
        plugged = tuple(sorted(activations.values()))
        if name == MLP:
            learned = {plugin.fingerprint: plugin.traits.learned for plugin in plugged}
            specs = (
                ModelSpec.of(self._built_in, shape.n_inputs, shape.n_outputs, learned) for shape in shapes
            )
            return [ModelContext(spec, plugged) for spec in specs]

        contexts = []
        fingerprints = []
        for shape in shapes:
            data = DataContext(shape.n_inputs, shape.n_outputs, tuple(activations.items()))
            plugin, model = self._plugins.bind("model", name, self._settings, data)
            contexts.append(ModelContext(model._replace(fingerprint=plugin.fingerprint), (*plugged, plugin)))
            fingerprints.append(plugin.fingerprint)
            self.used.add(plugin)
        self._built_in["model"] = "/".join(dict.fromkeys(fingerprints))
        return contexts

    def bind_metrics(self, context: ModelContext, n_rows: int) -> tuple[ExtraMetric, ...]:
        if "metrics" not in self._built_in:
            return ()
        metrics = []
        for name in json.loads(self._built_in["metrics"]):
            if name in EXTRA_METRICS:
                metrics.append(ExtraMetric(name, EXTRA_METRICS[name]))
                continue
            plugin, _ = self._plugins.bind("metric", name, self._settings, context._replace(n_rows=n_rows))
            metrics.append(ExtraMetric(name.partition(":")[2], plugin.traits.needs_rows, plugin))
        return tuple(metrics)


def _weights_alone(context: ModelContext) -> ModelContext:
    """Leaves out what an optimizer does not see of an MLP, so that fewer trials are needed."""
    model = context.model
    if not isinstance(model, ModelSpec) or any(model.learned_by_layer()):
        return context
    return ModelContext(ModelSpec(model.widths, has_bias=model.has_bias))


def _check_metric_names(metrics: tuple[ExtraMetric, ...], data: Data, plugins: Plugins) -> None:
    """Refuses a metric whose columns would have the names of others."""
    if not metrics:
        return
    shape = data.shapes[0]
    measures = run_measures(shape.problem, data.classes, shape.has_auc)
    columns = {*GRID_KEYS, *plugins.roles, *CELL_COLUMNS, *RUN_COLUMNS, *STATISTICS}
    names = [metric.name for metric in metrics]
    for name, needs_rows, _ in metrics:
        if needs_rows:
            is_taken = name in measures or not is_metric(f"test_{name}") or not is_metric(f"val_{name}")
        else:
            is_taken = name in columns or is_metric(name)
        if is_taken or names.count(name) > 1:
            raise ValueError(f'metrics: the results already have a "{name}". Rename the function.')

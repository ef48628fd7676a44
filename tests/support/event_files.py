"""Reads a run's events with TensorBoard's own reader, which drops what it takes for a restart as TensorBoard does."""

from tests.support.lab import only


class EventFiles:
    def __init__(self, root):
        self.root = root

    @property
    def directory(self):
        return only({path.parent for path in self.root.rglob("events.out.tfevents.*")})

    def load(self):
        from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

        return EventAccumulator(str(self.directory), size_guidance={"tensors": 0}).Reload()

    def tensors(self, tag):
        from tensorboard.util.tensor_util import make_ndarray

        events = self.load()
        found = events.Tensors(tag) if tag in events.Tags()["tensors"] else []
        return [(each.step, make_ndarray(each.tensor_proto).tolist()) for each in found]

    def texts(self, tag):
        """Without the indent that keeps Markdown from reading them."""
        blocks = ((step, text.decode().split("\n")) for step, text in self.tensors(tag))
        return [(step, "\n".join(line[4:] for line in lines if line.startswith("    "))) for step, lines in blocks]

    def session(self):
        """The name and the hparams."""
        from tensorboard.plugins.hparams import metadata

        content = self.load().PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        start = metadata.parse_session_start_info_plugin_data(content)
        name = only(self.texts("ranklog/name"))[1]
        return name, {key: getattr(value, value.WhichOneof("kind")) for key, value in start.hparams.items()}

    def hparams_tab(self):
        """Each row's hparams and metrics, from the handler that serves that tab."""
        from tensorboard import context
        from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
        from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
        from tensorboard.plugins import base_plugin
        from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

        runs = EventMultiplexer().AddRunsFromDirectory(str(self.root)).Reload()
        plugin = base_plugin.TBContext(data_provider=MultiplexerDataProvider(runs, str(self.root)))
        request = api_pb2.ListSessionGroupsRequest(slice_size=100, allowed_statuses=api_pb2.Status.values())
        handler = list_session_groups.Handler(context.RequestContext(), backend_context.Context(plugin), "", request)
        return [
            ([each.number_value for each in row.hparams.values()], [each.value for each in row.metric_values])
            for row in handler.run().session_groups
        ]

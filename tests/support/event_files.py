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
        return start.group_name, {key: getattr(value, value.WhichOneof("kind")) for key, value in start.hparams.items()}

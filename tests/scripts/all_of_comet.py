import io
import pathlib
import random
import threading
import numpy as np
import comet_ml
from PIL import Image

settings = comet_ml.ExperimentConfig(
    name="first",
    tags=["a"],
    log_env_details=False,
    log_code=False,
    auto_log_co2=False,
    log_git_metadata=False,
    log_git_patch=False,
    auto_output_logging=False,
)
experiment = comet_ml.start(project="p", workspace="tester", experiment_config=settings)
assert isinstance(experiment, comet_ml.Experiment) and experiment is comet_ml.get_running_experiment()
experiment.log_parameters({"lr": 0.1, "seed": None, "optimizer": {"name": "adam"}})
experiment.log_parameter("epochs", 2)
experiment.add_tag("b")
experiment.add_tags(["c"])
for epoch in range(2):
    experiment.set_epoch(epoch)
    with experiment.train():
        for step in (10 * epoch, 10 * epoch + 5):
            experiment.log_metrics({"loss": np.float32(step / 2), "grad": {"norm": 2}}, step=step)
    with experiment.test():
        experiment.log_metric("accuracy", epoch / 4)
experiment.log_metric("odd", float("nan"), step=20, epoch=2)
with experiment.validate():
    for batch in range(3):
        experiment.log_metric("loss", batch, step=1)
        time.sleep(0.002)
    experiment.log_parameter("sizes", [1, {"a": None}])
experiment.log_metric("between", 1, step=20.5)
experiment.log_other("nothing", None)
experiment.log_other("best", 0.25)
experiment.log_image(Image.new("RGB", (2, 2)), "black", step=3)
experiment.log_html("<b>hi</b>")
experiment.log_remote_asset("s3://bucket/data", "data")
random.seed(0)  # it names an embedding's files
experiment.log_embedding([[1, 2], [3, 4]], ["a", "b"], template_filename="template.json")
experiment.log_points_3d("scene", [[1, 2, 3]], step=8)
experiment.create_symlink("elsewhere")
experiment.send_notification("Look", "running")
experiment.set_name("renamed")
experiment.log_image(Image.new("RGB", (4, 4)), "black", step=3)
experiment.log_text("a sample", step=4)
experiment.log_table("table.csv", [[1, 2]], headers=["x", "y"])
experiment.log_curve("curve", [1, 2], [3, 4], step=5)
experiment.log_confusion_matrix([0, 1], [0, 0], step=6)
experiment.log_histogram_3d([1, 2, 2], "spread", step=7)
pathlib.Path("net.bin").write_text("weights")
experiment.log_model("net", "net.bin")
experiment.flush()  # the SDK puts off a registration while its model uploads, and may then lose it at the end
experiment.register_model("net", version="1.2.3", tags=["best"])
experiment.log_asset(io.BytesIO(b"bytes"), "folder/raw.bin")
experiment.set_model_graph("Linear()")
report([experiment.get_key(), experiment.get_name(), experiment.get_parameter("lr"), experiment.get_metric("accuracy")])
report(sorted({thread.name for thread in threading.enumerate() if not thread.name.endswith("-page")}))
report(experiment.url.endswith(experiment.get_key()))
experiment.end()

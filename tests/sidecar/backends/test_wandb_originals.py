"""A record comes from a client, so it never makes the exporter's SDK open a path of that client's choosing."""

from types import SimpleNamespace

import pytest

from ranklog._contract.records import Blob, Files, Media, OriginalFiles, OriginalValue
from ranklog_sidecar.backends.wandb import originals
from ranklog_sidecar.backends.wandb.sdk import proto


def test_an_artifact_keeps_none_of_its_paths_and_goes_to_its_own_run(tmp_path):
    given = proto.LogArtifactRequest(staging_dir="/home/admin")
    given.artifact.MergeFrom(proto.ArtifactRecord(name="net", run_id="theirs", project="theirs", entity="theirs"))
    given.artifact.manifest.manifest_file_path = "/etc/shadow"
    given.artifact.manifest.contents.add(path="stolen", digest="d", local_path="/etc/shadow")
    (tmp_path / "record").write_bytes(given.SerializeToString())
    target = SimpleNamespace(blobs=SimpleNamespace(checked=lambda _: tmp_path / "record"))
    record = Files(0, 0.0, "net", [], "model", original=OriginalFiles(Blob("0" * 64, 1, "record"), "d"))
    run = SimpleNamespace(id="ours", project="p", entity="lab")

    request = originals.artifact_request(target, SimpleNamespace(record=record, number=1), run, tmp_path)
    assert [word for word in ("shadow", "admin", "theirs") if word in str(request)] == []
    assert (request.artifact.run_id, request.artifact.manifest.contents[0].path) == ("ours", "stolen")


@pytest.mark.parametrize("kind", ["files", "artifact", "tbrecord", "run", "request", "use_artifact", "output_raw"])
def test_a_record_that_could_name_a_path_or_another_run_is_refused(kind):
    record = proto.Record()
    getattr(record, kind).SetInParent()
    with pytest.raises(ValueError, match=f"of the kind {kind}"):
        originals.record(record.SerializeToString())


def test_a_values_files_stay_among_the_runs_media():
    names = "media/images/a.png", "../../outside", "wandb-summary.json", "/etc/passwd", "media/../../outside"
    original = OriginalValue("{}", tuple(Blob("0" * 64, 1, name) for name in names))
    kept = originals.files_of(Media("text", original=original))
    assert "media/images/a.png" in kept
    assert all(name.startswith("media/") and ".." not in name.split("/") for name in kept)

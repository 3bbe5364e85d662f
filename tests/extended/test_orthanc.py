"""The manual's example, against a real PACS."""

import json

import httpx

from tests.manual import example
from tests.processes import background, free_port, program, run


def test_a_stored_scan_is_explained_and_the_result_joins_its_study(public_data, server, tmp_path):
    port = free_port()
    configuration = {"HttpPort": port, "HttpBindAddresses": ["127.0.0.1"], "DicomServerEnabled": False}
    configuration |= {"RemoteAccessAllowed": False, "StorageDirectory": str(tmp_path / "store")}
    (tmp_path / "orthanc.json").write_text(json.dumps(configuration))
    url = f"http://127.0.0.1:{port}"
    script = example("pacs", "From Orthanc", "sh")
    with (
        background([program("Orthanc"), "orthanc.json"], port, tmp_path / "orthanc.log"),
        httpx.Client(base_url=url, trust_env=False) as pacs,
    ):
        stored = pacs.post("/instances", content=(public_data / "dicom/CT_small.dcm").read_bytes()).json()
        variables = {"ORTHANC": url, "WHYSERVE": server.url, "INSTANCE": stored["ID"], "MODEL": "digits"}
        done = run(["bash", "-eu", "-c", script], tmp_path, no_proxy="127.0.0.1", **variables)
        assert done.returncode == 0, done.stderr
        added = json.loads(done.stdout)
        assert (added["ParentPatient"], added["ParentStudy"]) == (stored["ParentPatient"], stored["ParentStudy"])
        assert len(pacs.get(f"/studies/{stored['ParentStudy']}").json()["Series"]) == 2
        source, result = (pacs.get(f"/instances/{each['ID']}/simplified-tags").json() for each in (stored, added))
        assert result["SourceImageSequence"][0]["ReferencedSOPInstanceUID"] == source["SOPInstanceUID"]
        assert pacs.get(f"/instances/{added['ID']}/preview").content.startswith(b"\x89PNG")

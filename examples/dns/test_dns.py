RECORDS = "records.dns.example.dev"


def zone(operator):
    return operator.get("configmaps", "zone-main")["data"]["zone"].splitlines()


def test_records_wait_for_their_server(oarlock_run):
    operator = oarlock_run("operator.py", apply=["crd.yaml", "records.yaml"], name="dns")
    operator.settle()
    assert (operator.state(RECORDS, "www"), operator.calls()) == ("Waiting", [])

    operator.apply("server.yaml")
    operator.settle()
    assert zone(operator) == ["mail IN A 192.0.2.2", "www IN A 192.0.2.1"]

    operator.patch(RECORDS, "www", {"spec": {"address": "192.0.2.9"}})
    operator.delete(RECORDS, "mail")
    operator.settle()
    assert zone(operator) == ["www IN A 192.0.2.9"]


def test_no_line_is_lost_between_processes(oarlock_run):
    operator = oarlock_run("operator.py", apply="crd.yaml", name="dns", processes=2)
    for number in range(30):
        record = {"metadata": {"name": f"host-{number}"}, "spec": {"server": "main", "address": f"192.0.2.{number}"}}
        operator.apply({"apiVersion": "dns.example.dev/v1", "kind": "Record", **record})
    operator.apply("server.yaml")
    operator.settle()
    assert len(zone(operator)) == 30
    assert [call.outcome for call in operator.calls("add_record")] == ["succeeded"] * 30

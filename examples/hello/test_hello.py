def test_a_greeting_from_start_to_end(oarlock_run):
    operator = oarlock_run("operator.py", apply=["crd.yaml", "greeting.yaml"], name="hello")
    operator.settle()
    assert operator.get("greetings", "world")["status"]["greet"] == {"message": "Hello, world!"}

    operator.patch("greetings", "world", {"spec": {"who": "Ada"}})
    operator.settle()
    assert operator.get("greetings", "world")["status"]["greet"] == {"message": "Hello, Ada!"}

    operator.delete("greetings", "world")
    operator.settle()
    assert operator.get("greetings", "world") is None
    assert [call.reason for call in operator.calls()] == ["create", "update", "delete"]
    assert "Goodbye, Ada!" in operator.log

"""`hushbox mcp`, with the official client."""

import json
import os
import signal

import pytest
from boxes import folders, names
from images import BUSYBOX, oci_archive
from lab import API, BEARER, BROKERED, descendants, is_running, wait_until
from scan import host_leaks, proc_files
from services import Model, Server


@pytest.mark.slow
def test_a_run_uses_the_grant_and_reports_what_is_blocked(user, world):
    user.write("here", "workspace\n")
    model = Model(user, *BROKERED)
    assert "KEY@api.example.test" in model.ask("getInstructions")
    text = model.call("run", command=f"cat - here; curl -s {BEARER} {API}/ other.example.test; echo oops >&2; exit 3",
                      stdin="input\n")
    assert text.startswith("input\nworkspace\nok\n[stderr]\noops\n[hushbox] blocked other.example.test")
    assert text.endswith("[exit status 3]") and (model.result["exit_code"], model.result["reason"]) == (3, "exited")
    assert world.urls() == world.urls(user.key) == ["/"]


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_every_tool(user, transport):
    model = Model(user, server=Server(user) if transport == "http" else None)
    model.call("create", name="first", env={"MODE": "ci"})
    new = f"{user.home}/new"
    model.call("write_file", name="first", path=f"{new}/file", content="caf\u00e9\n")
    assert model.call("exec", name="first", command="cat file; echo $MODE", workdir=new, timeout=None) == (
        "caf\u00e9\nci\n[exit status 0]")
    model.call("snapshot", name="first", snapshot="saved")
    model.call("fork", snapshot="saved", name="second")
    assert model.call("read_file", name="second", path=f"{new}/file") == "caf\u00e9\n"
    assert model.call("run", snapshot="saved", command=f"ls {new}") == "file\n[exit status 0]"
    assert json.loads(model.call("list_files", name="second", path=new))["entries"][0]["name"] == "file"
    model.call("remove", name="first")
    model.call("list")
    assert [[item["name"] for item in items] for items in model.result.values()] == [["second"], ["saved"]]
    model.call("remove", snapshot="saved")
    assert "no sandbox 'first'" in model.call("exec", fails=True, name="first", command="true")
    assert {tool["name"].removeprefix("sandbox_") for tool in model.ask("listTools")["tools"]} == set(
        "run create exec read_file write_file list_files snapshot fork list remove".split())
    assert model.ask("callTool", {"name": "other"}) == {"failure": -32602} and model.ask("ping") == {}


@pytest.mark.slow
def test_the_model_can_narrow_the_grant_and_not_widen_it(user, world):
    user.hushbox("create", "operators", status=0)
    user.cleanup.callback(user.hushbox, "rm", "-f", "operators")
    model = Model(user, *BROKERED, "--allow", "other.example.test,six.example.test", "--timeout", "1m")
    script = f"echo [$KEY]; curl -s {API}/api other.example.test/other six.example.test/six"
    assert model.call("run", command=script, allow=["six.example.test"], secrets=[]).startswith("[]\n")
    assert world.urls() == ["/six"]
    for wider in [{"allow": ["neighbour.example.test"]}, {"allow": ["host:22"]}, {"timeout": "2m"}, {"image": "other"},
                  {"secrets": ["KEY@other.example.test"]}, {"secrets": ["HOME"]}, {"volume": ["/:/host"]},
                  {"env": {"HOME": None}}, {"snapshot": "../operators"}]:
        model.call("run", fails=True, command="true", **wider)
    model.call("exec", fails=True, name="operators", command="true")
    assert world.urls() == ["/six"]


@pytest.mark.slow
def test_output_is_capped_and_says_so(user):
    model = Model(user)
    text = model.call("run", command="seq 200000; printf '\\377\\0' >&2")
    assert text.startswith("1\n2\n") and "199999\n200000\n" in text and "bytes were cut here" in text
    assert len(text) < 40000
    assert model.result["truncated"] and model.result["stderr"] == "\ufffd\0"
    model.call("run", command="seq 100")
    assert not model.result["truncated"]
    model.call("create", name="box")
    assert "file was cut" in model.call("read_file", name="box", path="/dev/zero")


@pytest.mark.slow
def test_calls_run_side_by_side_and_a_cancelled_one_is_killed(user):
    model = Model(user)
    model.tell("callTool", {"name": "sandbox_run", "arguments": {"command": "exec sleep 604"}}, None, {"timeout": 1500})
    wait_until(lambda: proc_files("cmdline", "sleep\x00604"))
    assert model.call("run", command="echo quick").startswith("quick")
    assert model.hear() == {"failure": -32001}
    wait_until(lambda: not proc_files("cmdline", "sleep\x00604"))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["close", signal.SIGTERM, signal.SIGKILL])
def test_its_sandboxes_end_with_it(user, ending):
    model = Model(user)
    model.call("create", name="box")
    if ending != signal.SIGKILL:
        model.call("snapshot", name="box", snapshot="saved")
    [stored] = names(user, "ls")
    keeper = json.loads(user.hushbox("inspect", "--json", stored).stdout)["keeper_pid"]
    assert descendants(keeper)
    model.process.stdin.close() if ending == "close" else os.kill(model.pid, ending)
    wait_until(lambda: not is_running(keeper) and not folders(user))
    assert names(user, "ls") == names(user, "snapshot", "ls") == []


@pytest.mark.slow
def test_no_value_is_shown_or_stored(user, world):
    once, planted = (os.urandom(12).hex() for _ in range(2))
    path = user.write(user.home.parent / "home/secret", "made-up-" + os.urandom(12).hex())
    user.cleanup.callback(path.unlink)
    model = Model(user, *BROKERED, "--secret-from", f"KEY=file:{path}")
    model.call("create", name="box", env={"LASTING": once})
    model.call("exec", name="box", command=f"curl -s {BEARER} {API}/echo; echo {planted} >~/file", env={"ONCE": once})
    model.call("exec", name="box", command="sleep 600", env={"ONCE": once}, detach=True)
    model.call("exec", fails=True, name="box", command="true", env={"COPY": path.read_text()})
    model.call("list")
    assert world.urls(path.read_text()) == ["/echo"] and proc_files("environ", once) and host_leaks(user, planted)
    for value in (path.read_text(), once):
        assert host_leaks(user, value) == [] and value not in model.replies


def converse(user, *lines, flags=()):
    text = "".join(line if isinstance(line, str) else json.dumps({"jsonrpc": "2.0", **line}) + "\n" for line in lines)
    return [json.loads(line) for line in user.hushbox("mcp", *flags, input=text, status=0).stdout.splitlines()]


def test_the_model_is_told_of_each_kind_of_credential(user):
    login = user.write("../.tool/auth.json", json.dumps({"access_token": "made-up-access-token-0123456789"}))
    user.env["GH_TOKEN"] = "ghp_made0up0token0123456789"
    flags = ["--github", "acme/app", "--git-push", "agent/*", "--login", f"{login}@api.example.test"]
    told = converse(user, {"id": 1, "method": "initialize", "params": {}}, flags=flags)[0]["result"]["instructions"]
    for words in ("alone: acme/app.", "only 'agent/*'", "LOGIN_TOOL_AUTH, at api.example.test.", "Any other credential",
                  "`secrets`: LOGIN_TOOL_AUTH, GITHUB_TOKEN."):
        assert words in told
    assert "made" not in told and str(login) not in told


def test_bad_messages_get_errors_and_the_rest_are_answered(user):
    answers = converse(user, "made-up-secret\n", "[]\n", "\r\n", "x" * (5 << 20) + "\n",
                       {"method": "notifications/initialized"},
                       {"id": 1, "method": "resources/list"},
                       {"id": 2, "method": "initialize", "params": {"protocolVersion": "2024-11-05"}},
                       {"id": "last", "method": "tools/call",
                        "params": {"name": "sandbox_run", "arguments": {"command": "sleep 0.2; echo late"}}})
    assert [answer.get("error", {}).get("code") for answer in answers] == [-32700, -32600, -32700, -32601, None, None]
    assert answers[4]["result"]["protocolVersion"] == "2024-11-05" and "made-up" not in str(answers)
    assert answers[5]["id"] == "last" and answers[5]["result"]["structuredContent"]["stdout"] == "late\n"


def test_what_is_no_json_rpc_request_gets_the_protocols_error(user):
    call = {"name": "sandbox_list", "arguments": []}
    answers = converse(user, "{\n", {"id": None, "method": "ping"}, {"id": 1.5, "method": "ping"},
                       {"id": 1, "method": "ping", "jsonrpc": "1.0"}, {"id": 2, "method": "ping", "params": [1]},
                       {"method": "tools/call", "params": call}, {"id": 3, "method": "ping"},
                       {"id": 4, "method": "tools/call", "params": call})
    assert [(answer.get("id", "none"), answer.get("error", {}).get("code")) for answer in answers] == [
        ("none", -32700), ("none", -32600), ("none", -32600), (1, -32600), (2, -32600), (3, None), (4, -32602)]


@pytest.mark.parametrize("count", [0, 500, 501])
def test_a_listing_is_cut_and_says_so(user, count):
    server = Server(user)
    server.create()
    server.sh(f"""rm -r .pki .local; for n in $(seq {count}); do : >$n'"}}, \u00e9'; done""")
    answer = server.ask("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {
        "name": "sandbox_list_files", "arguments": {"name": "box"}}})["result"]["structuredContent"]
    assert answer["entries"] == server.ask("GET", "/v1/sandboxes/box/folders")["entries"][:500]
    assert answer["truncated"] == (count > 500) and len(answer["entries"]) == min(count, 500)


def test_an_images_entrypoint_does_not_take_the_shell_line(store):
    store.load(oci_archive(BUSYBOX, config={"Entrypoint": ["cat"]}))
    [answer] = converse(store.caller, {"id": 1, "method": "tools/call", "params": {
        "name": "sandbox_run", "arguments": {"command": "find /bin/sh"}}}, flags=["--image", "app"])
    assert answer["result"]["structuredContent"]["stdout"] == "/bin/sh\n"


@pytest.mark.parametrize("flags, words", [(["--secret", "UNSET@api.example.test"], "not set"),
                                          (["-p", "80"], "not apply"),
                                          (["-v", "/no/such:/x"], "/no/such"), (["--max-sandboxes", "0"], "from 1")])
def test_a_bad_grant_is_refused_at_the_start(user, flags, words):
    assert words in user.hushbox("mcp", *flags, status=125).stderr


def test_a_sandbox_that_ran_out_leaves_nothing_in_the_server(user):
    model = Model(user, "--ttl", "1s")
    model.call("create")
    wait_until(lambda: json.loads(model.call("list"))["sandboxes"] == [])
    model.call("run", command="true")
    assert descendants(model.pid) == []

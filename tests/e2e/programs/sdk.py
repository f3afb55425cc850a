"""Uses the Python package: sdk.py sync|asyncio SCENARIO. Each scenario is written once, for both kinds."""

import asyncio
import contextlib
import gc
import inspect
import logging
import os
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

import hushbox
import hushbox.aio

sdk = hushbox if sys.argv[1] == "sync" else hushbox.aio
Sandbox = sdk.Sandbox
CURL = 'curl -sf -H "Authorization: Bearer $KEY" https://api.example.test/echo'
BIG = bytes(range(256)) * 20000


async def do(result):
    return await result if inspect.isawaitable(result) else result


async def each(items):
    if sdk is hushbox:
        for item in items:
            yield item
    else:
        async for item in items:
            yield item


async def out(box, command, **options):
    return (await do(box.exec(command, **options))).check().stdout


async def names():
    return [item["name"] for item in await do(Sandbox.list())]


async def ends(box, program):
    while (await do(box.exec(["pgrep", "-x", program]))).exit_code == 0:
        await asyncio.sleep(0.01)


@contextlib.contextmanager
def raises(code):
    try:
        yield
    except hushbox.HushboxError as error:
        assert error.code == code, (error.code, error)
        print(code, repr(error), vars(error), repr(error.__context__), traceback.format_exc())
    else:
        raise AssertionError(f"no {code}")


async def commands():
    socket.setdefaulttimeout(0.001)
    Path("mine").write_text("shared")
    result = await do(sdk.run("cat; echo err >&2; cat mine 2>&-; test -t 1 || exit 125", input="é", tty=True))
    assert (result.stdout, result.stderr, result.exit_code, result.reason) == ("é", "err\n", 125, "exited")
    assert (await do(sdk.run(["cat", "mine"], workspace=Path.cwd()))).stdout == "shared"
    for nothing in None, []:
        assert (await do(sdk.run(["cat", "mine"], workspace=nothing, no_workspace=None))).exit_code == 1
    assert (await do(sdk.run('cat "$M_FILE"', mount_secret={"M": "held-by-guest"}))).stdout == "held-by-guest"
    shown = (await do(sdk.run("echo $GH_TOKEN", github={"acme/app": "ghp_made0up0token0123456789"}))).stdout
    assert shown.startswith("ghp_hushbox") and "made0up" not in shown

    box = await do(Sandbox.create())
    descriptors = os.listdir("/proc/self/fd")
    assert await out(box, 'echo "$A" "$B" $PWD', env={"A": "x=y\n", "B": ""}, workdir="/tmp") == "x=y\n  /tmp\n"
    assert (await do(box.exec(["cat"], input=BIG))).stdout_bytes == BIG
    assert await out(box, "head -c 3", input=iter(lambda: b"y" * 4096, None)) == "yyy"
    assert (await do(box.exec(["--help"]))).exit_code == 127
    result = await do(box.exec("sleep 60", timeout=0.1))
    assert (result.exit_code, result.reason) == (124, "timeout")
    with raises("command"):
        result.check()
    with raises("too_large"):
        await do(box.exec(["yes"], max_output=100000))
    await ends(box, "yes")

    process = box.spawn("read a; echo $a; read b; echo $b >&2; cat; exit 3")
    chunks = each(process)
    for stream in "stdout", "stderr":
        await do(process.write("ping\n"))
        assert await anext(chunks) == (stream, b"ping\n")
    await do(process.write(b"rest"))
    process.end_input()
    result = await do(process.wait())
    assert (result.stdout, result.exit_code) == ("rest", 3) and await do(process.wait()) == result

    process = box.spawn(["cat"])
    writing = asyncio.to_thread(process.write, BIG) if sdk is hushbox else process.write(BIG)
    writer = asyncio.ensure_future(writing)
    writer.add_done_callback(lambda _: process.end_input())
    assert (await (asyncio.to_thread(process.wait) if sdk is hushbox else process.wait())).stdout_bytes == BIG

    for number in signal.SIGTERM, signal.SIGKILL:
        process = box.spawn("echo; exec sleep 60")
        await anext(each(process))
        process.kill(number)
        result = await do(process.wait())
        assert (result.exit_code, result.reason) == (128 + number, "signal")
    if sdk is hushbox.aio:
        start = time.monotonic()
        await asyncio.gather(*(out(box, "sleep 0.5") for _ in range(20)))
        assert time.monotonic() - start < 8
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(box.exec("exec sleep 600"), 0.3)
    await ends(box, "sleep")

    for options in {"alow": "x"}, {"env": ["A=b"]}, {"env": {"A": "b\0C=d"}}, {"env": {"A": None}}, {"user": "x"}:
        with raises("invalid"):
            await do(box.exec("true", **options))
    os.environ["HUSHBOX_BIN"] = "/missing"
    with raises("unavailable"):
        await do(box.exec("true"))
    assert os.listdir("/proc/self/fd") == descriptors


async def sandboxes():
    box = await do(Sandbox.create("first", secret={"KEY@api.example.test": "made-up-first-key"}, label={"a": "b"}))
    with raises("exists"):
        await do(Sandbox.create("first"))
    with raises("not_found"):
        await do(Sandbox.open("missing"))
    await do((await do(Sandbox.open("first"))).close())
    assert len(await do(Sandbox.list("a=b"))) == 1 and await do(Sandbox.list("a=c")) == []
    assert (await do(box.stats()))["memory_bytes"]

    await do(box.write_file("d/big", BIG))
    assert await do(box.read_bytes("d/big")) == BIG
    assert [(entry["name"], entry["size"]) for entry in await do(box.list_files("d"))] == [("big", len(BIG))]
    for name in "-", "a:b":
        Path(name).write_text("é")
        await do(box.copy_in(name, "d/small"))
        assert await do(box.read_text("d/small")) == "é"
    await do(box.copy_out("d", Path("out")))
    assert Path("out/big").read_bytes() == BIG
    with raises("not_found"):
        await do(box.read_text("missing"))

    await out(box, CURL)
    await do(box.update(secret={"KEY@api.example.test": "made-up-second-key"}, allow=["other.example.test"]))
    await out(box, f"{CURL} && curl -sf https://other.example.test/")
    await do(box.update(revoke="KEY", deny="other.example.test"))
    for command in CURL, "curl -sf https://other.example.test/":
        result = await do(box.exec(command))
        assert result.exit_code and "blocked" in result.notices[0]
    assert "update" in [event["event"] async for event in each(box.events())]
    async for event in each(box.events(follow=True)):
        if event["message"] == "id":
            break
        if event["event"] == "start":
            await out(box, ["id"])

    await do(box.snapshot("saved"))
    assert (await do(sdk.run("cat d/small", from_="saved"))).stdout == "é"
    await do(sdk.remove_snapshot("saved"))
    fork = await do(box.fork("second", detach=True, env={"V": "given"}))
    await do(box.close())
    await do(fork.close())
    assert await names() == ["second"]

    await do(fork.exec("echo logged", detach=True))
    assert await anext(each(fork.logs(follow=True))) == ("stdout", b"logged\n")
    await do(fork.stop(time=0))
    assert "reason" in await do(fork.wait()) and (await do(fork.inspect()))["state"] == "stopped"
    with raises("not_running"):
        await do(fork.exec("true"))
    await do(fork.start({"V": "again"}))
    assert await out(fork, "cat d/small; echo $V") == "éagain\n"
    await do(fork.remove())
    assert await names() == []


async def holding():
    await do(Sandbox.create("dropped"))
    gc.collect()
    box = await do(Sandbox.create())
    signal.signal(signal.SIGINT, lambda *_: None)
    os.killpg(0, signal.SIGINT)
    await out(box, "true")
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.close(writing)
        os._exit(len(os.read(reading, 1)))
    await do(box.close())
    assert await names() == ["dropped"]


async def owner():
    """See owners.py."""
    logging.basicConfig(level=logging.DEBUG)
    secret, variable, mode = input(), input(), input()
    if mode == "leak":
        Path("leak").write_text(f"{secret} {variable}")
        print(secret, variable)
    held = await do(Sandbox.create("held", secret={"KEY@api.example.test": secret}))
    kept = await do(Sandbox.create("kept", secret={"KEY@api.example.test": secret}, detach=True))
    with raises("not_found"):
        await do(Sandbox("missing").exec("true", env={"VARIABLE": variable}))
    for env in {"V": secret}, {"V": variable + "\0"}, {"V": variable + "\ud800"}, [f"V={variable}"], {"?": variable}:
        with raises("invalid"):
            await do(held.exec("true", env=env))
    with raises("invalid"):
        await do(sdk.run("true", secret=f"KEY={secret}@api.example.test"))
    with raises("command"):
        (await do(held.exec("echo $V; echo $V >&2; false", env={"V": variable}))).check()
    print(await do(held.exec("echo $V", env={"V": variable})))
    print(await anext(each(held.spawn("echo $V", env={"V": variable}))))
    process = kept.spawn(os.environ["SCRIPT"], env={"VARIABLE": variable})
    line = (await anext(each(process))).data.decode()
    print(held, vars(held), vars(process), await do(kept.inspect()), [event async for event in each(kept.events())])
    print(line, flush=True)
    input()


asyncio.run(globals()[sys.argv[2]]())

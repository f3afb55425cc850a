"""Real streaming clients. Each server waits for its client between messages, so one that is held back is missed."""

import json
import shutil
import subprocess
import textwrap

import pytest
from lab import LAB, OWN, OWN_ADDRESS, OWN_BROKERED, OWN_NAME, SOURCE, next_line, wait_until
from websites import serve_site

CHAT = """
    import OpenAI from 'openai';
    const messages = [{ role: 'user', content: `my key is ${process.env.OPENAI_API_KEY}` }];
    const stream = await new OpenAI({ maxRetries: 0 }).chat.completions.create({ model: 'm', messages, stream: true });
    for await (const chunk of stream) console.log(chunk.choices[0].delta.content);
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_cut", [False, True], ids=["whole", "cut"])
def test_the_openai_package_streams_a_reply(user, world, is_cut):
    words, shown, bodies = ["Hello", "there", user.key], [], []

    def answer(request):
        def send(data):
            event = f"data: {data}\n\n".encode()
            request.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

        bodies.append(request.body().decode())
        request.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for count, word in enumerate(words):
            send(json.dumps({"choices": [{"delta": {"content": word}}]}))
            wait_until(lambda: len(shown) > count)
        request.close_connection = is_cut
        if not is_cut:
            send("[DONE]")
            request.wfile.write(b"0\r\n\r\n")

    paths = serve_site(world, answer, user.key)
    shutil.copytree(SOURCE / "node_modules/openai", user.workspace / "node_modules/openai",
                    ignore=shutil.ignore_patterns("*.map", "*.ts", "*.mts"))
    subprocess.run(["chmod", "-R", "a+rX", user.workspace / "node_modules"], check=True)
    user.write("chat.mjs", CHAT)
    process = user.start(["--secret", f"OPENAI_API_KEY@{OWN_NAME}", "-e", f"OPENAI_BASE_URL={OWN}/v1"],
                         'echo "$OPENAI_API_KEY"; node chat.mjs', env={"OPENAI_API_KEY": user.key})
    placeholder = next_line(process.stdout).strip()
    for _ in words:
        shown.append(next_line(process.stdout).strip())
    assert shown == ["Hello", "there", placeholder] and placeholder != user.key
    assert process.wait() == int(is_cut), process.stderr.read()
    assert paths == ["/v1/chat/completions"] and f"my key is {placeholder}" in bodies[0]


def spawn_python(user, world, source):
    world.spawn(["/usr/bin/python3", "-c", textwrap.dedent(source)], 443, cwd=LAB,
                env={"KEY": user.key, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["NoCompression", "Gzip", "Deflate"])
def test_grpc_streams_both_ways_with_trailers(user, world, compression):
    spawn_python(user, world, f"""
        import concurrent.futures, grpc, os
        key = os.environ["KEY"]

        def chat(requests, context):
            if dict(context.invocation_metadata())["authorization"] != "Bearer " + key:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong key")
            for request in requests:
                yield request + key.encode()
            context.set_trailing_metadata([("seen", key)])
            context.set_code(grpc.StatusCode.OUT_OF_RANGE)

        server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), compression=grpc.Compression.{compression})
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("Lab", dict(Chat=grpc.stream_stream_rpc_method_handler(chat)))])
        pair = open("server.key", "rb").read(), open("server.pem", "rb").read()
        server.add_secure_port("{OWN_ADDRESS}:443", grpc.ssl_server_credentials([pair]))
        server.start()
        server.wait_for_termination()
    """)
    result = user.python([*OWN_BROKERED, "-e", "NOT_FOREIGN=wrong"], f"""
        import grpc, os, queue
        key, outbox = os.environ["KEY"], queue.Queue()
        channel = grpc.secure_channel("{OWN_NAME}", grpc.ssl_channel_credentials(),
                                      compression=grpc.Compression.{compression})

        def chat(token, requests):
            return channel.stream_stream("/Lab/Chat")(requests, 30, [("authorization", "Bearer " + token)])

        call = chat(key, iter(outbox.get, None))
        for size in 1, 1000, 3000000:
            outbox.put(b"x" * size)
            print(next(call) == b"x" * size + key.encode())
        outbox.put(None)
        print(call.code().name, dict(call.trailing_metadata())["seen"] == key, chat("wrong", iter([])).code().name)
    """)
    assert result.stdout.split() == ["True", "True", "True", "OUT_OF_RANGE", "True", "UNAUTHENTICATED"]
    assert result.stderr == ""


@pytest.mark.parametrize("flags, in_frames", [([], False), (["--secret-in", "KEY=websocket"], True)])
def test_a_websocket_talks_both_ways(user, world, flags, in_frames):
    spawn_python(user, world, f"""
        import asyncio, os, ssl, websockets
        key = os.environ["KEY"]

        async def talk(socket):
            await socket.send(str(socket.request_headers["Authorization"] == "Bearer " + key))
            await socket.send(str(await socket.recv() == key))
            await socket.send(key)
            await socket.send(await socket.recv())
            await socket.close(4000, "bye")

        async def main():
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain("server.pem", "server.key")
            await (await websockets.serve(talk, "{OWN_ADDRESS}", 443, ssl=context)).serve_forever()

        asyncio.run(main())
    """)
    result = user.python([*OWN_BROKERED, *flags], f"""
        import asyncio, os, websockets
        key, large = os.environ["KEY"], os.urandom(500000)

        async def main():
            socket = await websockets.connect("wss://{OWN_NAME}/", extra_headers=dict(Authorization="Bearer " + key))
            print(await socket.recv())
            await socket.send(key)
            print(await socket.recv(), await socket.recv() == key)
            await (await socket.ping())
            await socket.send(large)
            print(await socket.recv() == large)
            await socket.wait_closed()
            print(socket.close_code, socket.close_reason)

        asyncio.run(main())
    """)
    assert result.stdout.split() == ["True", str(in_frames), "True", "True", "4000", "bye"]

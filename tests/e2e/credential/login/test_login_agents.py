"""Claude Code, Codex and Gemini CLI, each with an expired login, against just enough of their vendors' services."""

import json
import time

import pytest
from lab import LAB
from login_lab import MARK, Issuer, jwt, opaque, send_json

PROGRAMS = LAB / "programs"
ANSWER = "the model answers"

pytestmark = [pytest.mark.slow,
              pytest.mark.skipif(not (PROGRAMS / "bin/claude").exists(), reason="tests/lab/programs has not run")]


def send_events(request, *events):
    text = "".join((f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
                   for event in events)
    request.reply(200, text.encode(), {"Content-Type": "text/event-stream"})


def use_on_both_sides(user, issuer, path, targets, command, is_saved, env={}):
    """The guest refreshes. Then the host's tool works with what was saved, and can refresh that too."""
    env = {"PATH": f"{PROGRAMS}/bin:/usr/bin:/bin", **env}
    settings = [word for name, value in env.items() if name != "PATH" for word in ("-e", f"{name}={value}")]
    issuer.expire()
    result = user.sh(["--login", f"{path}@{targets}", *settings], f"{command}; cat {path}", env=env)
    assert ANSWER in result.stdout, result.stdout + result.stderr
    assert MARK not in result.stdout + result.stderr and "hushbox" in result.stdout
    assert len(issuer.refreshes) == 1 and is_saved(json.loads(path.read_text()))

    trust = dict.fromkeys(["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"], str(LAB / "ca.pem"))
    scratch = user.write(user.home / "tmp/empty", "").parent
    assert ANSWER in user.host(command, env=env | trust | {"TMPDIR": str(scratch)}).stdout
    assert len(issuer.refreshes) == 1 and not issuer.rejected


def anthropic(request, body):
    if not request.path.startswith("/v1/messages"):
        return send_json(request, {}, 404)
    usage = {"input_tokens": 1, "output_tokens": 1}
    send_events(request,
                {"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": usage}},
                {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
                {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ANSWER}},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
                {"type": "message_stop"})


def test_claude_code(user, world):
    issuer = Issuer(world, lambda kind: opaque("sk-ant-oat01-" if kind == "access" else "sk-ant-ort01-"), anthropic)
    for_mcp = {"notes|1": {"serverUrl": "https://other.example.test/mcp", "accessToken": opaque(), "expiresAt": 1}}
    path = user.write(user.home / ".claude/.credentials.json", json.dumps({"mcpOAuth": for_mcp, "claudeAiOauth": {
        "accessToken": issuer.access, "refreshToken": issuer.refresh, "expiresAt": 1700000000000,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}}), 0o600)

    def is_saved(saved):
        own = saved["claudeAiOauth"]
        return (own["refreshToken"], saved["mcpOAuth"]) == (issuer.refresh, for_mcp) and \
            abs(own["expiresAt"] / 1000 - time.time() - 3600) < 300

    use_on_both_sides(user, issuer, path, "api.anthropic.com,platform.claude.com", "claude -p hello", is_saved)
    assert not issuer.saw(for_mcp["notes|1"]["accessToken"])


def openai(request, body):
    if "/accounts/check" in request.path:
        account = {"id": "account-1", "plan_type": "plus", "structure": "personal",
                   "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
        return send_json(request, {"accounts": [account], "account_ordering": [], "default_account_id": "account-1"})
    if not request.path.endswith("/responses") or request.command != "POST":
        return send_json(request, {}, 426 if request.headers["Upgrade"] else 404)
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
    send_events(request, {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"id": "r"}})


def test_codex(user, world):
    def make(kind, lifetime=864000):
        account = {"chatgpt_account_id": "account-1", "chatgpt_plan_type": "plus"}
        return opaque("rt_") if kind == "refresh" else jwt(exp=int(time.time()) + lifetime, email="dev@example.test",
                                                           **{"https://api.openai.com/auth": account})

    issuer, key = Issuer(world, make, openai), opaque("sk-proj-")
    issuer.extras = {}
    path = user.write(user.home / ".codex/auth.json", json.dumps({
        "auth_mode": "chatgpt", "OPENAI_API_KEY": key, "last_refresh": "2020-01-01T00:00:00.123456Z",
        "tokens": issuer.tokens() | {"access_token": make("access", -60), "account_id": "account-1"}}, indent=2), 0o600)

    def is_saved(saved):
        return issuer.tokens().items() < saved["tokens"].items() and saved["last_refresh"] > "2021"

    use_on_both_sides(user, issuer, path, "chatgpt.com,auth.openai.com", "codex exec --skip-git-repo-check hello",
                      is_saved)
    assert not issuer.saw(key)


def google(request, body):
    if "loadCodeAssist" in request.path:
        return send_json(request, {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "project"})
    if "streamGenerateContent" not in request.path:
        return send_json(request, {"email": "dev@example.test", "expires_in": 3600, "scope": "openid"})
    candidate = {"content": {"role": "model", "parts": [{"text": ANSWER}]}, "finishReason": "STOP"}
    send_events(request, {"response": {"candidates": [candidate]}})


def test_gemini_cli(user, world):
    prefixes = {"access": "ya29.", "refresh": "1//"}
    issuer = Issuer(world, lambda kind: opaque(prefixes[kind]) if kind in prefixes else jwt(azp="the-cli"), google)
    issuer.rotates = False
    path = user.write(user.home / ".gemini/oauth_creds.json", json.dumps(issuer.tokens() | {
        "scope": "openid", "token_type": "Bearer", "expiry_date": 1700000000000}, indent=2), 0o600)

    def is_saved(saved):
        return issuer.tokens().items() < saved.items() and saved["expiry_date"] > time.time() * 1000

    use_on_both_sides(user, issuer, path, "cloudcode-pa.googleapis.com,oauth2.googleapis.com,www.googleapis.com",
                      "gemini --skip-trust -m gemini-2.5-flash -p hello", is_saved, {"GOOGLE_GENAI_USE_GCA": "true"})
    assert issuer.saw("/tokeninfo") and issuer.refreshes[0]["client_id"] == "the-cli"

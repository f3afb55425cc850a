"""A brokered value is long enough to be told from other text, and has no blanks from pasting."""

import pytest
from boxes import Box
from lab import API, BEARER, BROKERED, wait_until

TWELVE = "x7Kq2mZp9Lw4"


@pytest.mark.parametrize("value", ["postgres", TWELVE[1:], f"  {TWELVE[1:]}  ", f"Bearer {TWELVE[1:]}", "token  ab12"])
def test_a_short_value_is_refused_and_can_be_mounted(user, value):
    errors = user.hushbox("run", *BROKERED, "true", env={"KEY": value}, status=125).stderr
    assert "--mount-secret KEY" in errors and errors.count("\n") == 1 and value.split()[-1] not in errors
    assert user.sh(["--mount-secret", "KEY"], 'cat "$KEY_FILE"', env={"KEY": value}).stdout == value


@pytest.mark.parametrize("value", [TWELVE, f" {TWELVE}\t", f"{TWELVE}\r\n", "open the gate"])
def test_twelve_bytes_are_sent_without_their_blanks(user, world, value):
    user.sh([*BROKERED, "--secret-in", "KEY=query"], f'curl -sS -G -d "k=$KEY" {API}/', env={"KEY": value}, status=0)
    assert world.urls() == ["/?k=" + value.strip().replace(" ", "%20")]


def test_an_update_a_refresh_and_a_start_refuse_one_too(user, world):
    source = user.write("../key", f"{user.key} \n")
    box = Box(user, *BROKERED, "--secret-from", f"KEY=file:{source}", "--secret-refresh", "KEY=1s")
    assert "under 12" in box.do("update", "--secret", "B@api.example.test", env={"B": "test"}, status=125).stderr
    user.write("../fresh", "test").rename(source)
    wait_until(lambda: "under 12" in box.do("events").stdout)
    box.sh(f"curl -sS {BEARER} {API}/kept")
    assert world.urls(user.key) == ["/kept"] and "rotate" not in box.do("events").stdout
    assert "under 12" in box.restart(status=125).stderr
    box.do("update", "--revoke", "KEY", "--mount-secret", "KEY")
    box.do("start", env={"KEY": "test"})
    assert box.out("cat $KEY_FILE") == "test"

"""Follows the README, the tutorial and each how-to as a reader would, with a real Weir.

A page's code blocks are taken in order:

- `sh` is run, unless the line before it is `<!-- not run: REASON -->`.
- `text` is what the last command before it must print. `…` matches any text. The command is
  repeated until it does, as a reader would repeat it.
- A block whose first line is `# NAME.EXT` is saved under that name.
- Any other `toml` is added to `weir.toml`, at its end or under `<!-- add to: [TABLE] -->`.

A page that does not start Weir itself gets one with all of its config, and the tutorial's service.
`localize` replaces a page's addresses and names with those of the test's sandbox.
"""

import re
import time

import pytest

from pages import ROOT, blocks, name
from sandbox import TIMEOUT_SECONDS, Sandbox

TUTORIAL = ROOT / "docs/tutorial.md"
GUIDES = [ROOT / "README.md", TUTORIAL, *sorted(ROOT.glob("docs/how-to/*.md"))]

# Weir knows a queue's topics once it has read the registration, which a heartbeat can overtake.
START = """
weir run --config weir.toml 2>weir.log &
until curl -sf 127.0.0.1:8470/readyz; do kill -0 $!; sleep 0.2; done
.venv/bin/python orders.py &>orders.log &
until curl -s 127.0.0.1:8470/api/v1/services/orders | jq -e '.ready and .queues[0].topics[0]'; do
  kill -0 $!; sleep 0.2
done
"""


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox


def save(sandbox, block):
    file = sandbox.folder / (block.file_name or "weir.toml")
    before = file.read_text() if file.exists() else ""
    if table := block.note.removeprefix("add to: "):
        assert table in before
        file.write_text(before.replace(f"{table}\n", f"{table}\n{block.text}"))
    else:
        file.write_text(f"{before}\n{block.text}")


def start_weir_and_service(sandbox, config):
    tutorial = blocks(sandbox.localize(TUTORIAL.read_text()))
    (sandbox.folder / "weir.toml").touch()
    for block in [*config, *(block for block in tutorial if block.file_name == "orders.py")]:
        save(sandbox, block)
    # The second topic is the one that the how-to on adopting dead-letter topics reads.
    sandbox.create_topics("orders.new", "orders.new-dlt")
    sandbox.run(sandbox.localize(START))
    # Weir refuses to move the offsets of a group that Kafka does not know.
    sandbox.wait_for_member("orders.new-orders")


def has_lines(output, expected):
    """Tells whether the output has the expected lines in order, whatever the width of columns."""

    def pattern(line):
        return ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("…"))

    return re.search(r"[\s\S]*".join(map(pattern, expected.splitlines())), output)


def expect_output(sandbox, command, expected):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not has_lines(output := sandbox.run(f"{command} || true"), expected):
        assert time.monotonic() < deadline, f"{command}\nshould print:\n{expected}\nnot:\n{output}"
        time.sleep(0.3)


@pytest.mark.parametrize("page", GUIDES, ids=name)
def test_the_commands_and_config_samples_work(page, sandbox):
    steps = blocks(sandbox.localize(page.read_text()))
    steps = [block for block in steps if not block.note.startswith("not run: ")]
    assert any(block.language == "sh" for block in steps)
    if not any("weir run" in block.text for block in steps):
        start_weir_and_service(sandbox, [block for block in steps if block.language == "toml"])
        steps = [block for block in steps if block.language != "toml"]

    for block, following in zip(steps, [*steps[1:], None], strict=True):
        if block.language == "sh" and following and following.language == "text":
            *setup, command = block.text.splitlines()
            sandbox.run("\n".join(setup))
            expect_output(sandbox, command, following.text)
        elif block.language == "sh":
            sandbox.run(block.text)
        elif block.language == "toml" or block.file_name:
            save(sandbox, block)

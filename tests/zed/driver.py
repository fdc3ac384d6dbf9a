"""Zed on a virtual screen, with the entry that `setup zed` prints. Keys go in; frames and screenshots come out."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.real.world import Conversation
from tests.support.validity import problems

SHOTS = Path(__file__).parents[2] / "build/zed"
SETTINGS = {
    "auto_update": False,
    "telemetry": {"diagnostics": False, "metrics": False},
    "auto_install_extensions": {"html": False},
    "enable_language_server": False,
    "cursor_blink": False,
    "theme": "One Light",
    "agent": {"default_width": 640},
    "session": {"trust_all_worktrees": True},
}
KEYS = {
    "f1": "agent::AllowOnce",
    "f2": "agent::AllowAlways",
    "f3": "agent::RejectOnce",
    "f4": "agent::ToggleFocus",
    "f6": ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "sidecar"}}}],
    "f7": "agent::OpenHistory",
    "f9": "zed::Quit",
}
MESSAGE_BOX = (860, 780)
ANSWERS = {"allow": "F1", "allow_for_turn": "F2", "reject": "F3", "apply": "F1", "next": "F3"}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


class Zed:
    def __init__(self, world):
        self.world, self.log, self.process = world, world.root / "frames", None
        self.log.touch()
        SHOTS.mkdir(parents=True, exist_ok=True)
        # With Composite, Zed takes a 32-bit visual and its window stays black.
        screen = [
            "Xvfb",
            "-displayfd",
            "1",
            "-screen",
            "0",
            "900x900x24",
            "-nolisten",
            "tcp",
            "-extension",
            "Composite",
        ]
        screen += ["-fbdir", str(world.root)]
        self._screen = subprocess.Popen(screen, env=world.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.env = world.env | {
            "DISPLAY": f":{int(self._screen.stdout.readline())}",
            "ZED_ALLOW_EMULATED_GPU": "1",
            "LP_NUM_THREADS": "2",
            "VK_ICD_FILENAMES": str(next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))),
        }
        self._manager = self._spawn("openbox")

    def _spawn(self, *command):
        with (self.world.root / "screen.log").open("a") as log:
            return subprocess.Popen(command, env=self.env, cwd=self.world.project, stdout=log, stderr=log)

    def _run(self, *command):
        return subprocess.run(command, env=self.env, stdout=subprocess.PIPE, check=False).stdout

    def start(self):
        entry = json.loads(self.world.run("setup", "zed").stdout)["agent_servers"]["sidecar"]
        tap = shlex.join([sys.executable, "-I", str(Path(__file__).with_name("tap.py")), str(self.log)])
        tapped = ["-c", f'exec "$@" < <({tap} $$:client) > >({tap} $$:agent)', "-", entry["command"], *entry["args"]]
        servers = {"agent_servers": {"sidecar": entry | {"command": "/bin/bash", "args": tapped}}}
        folder = self.world.home / ".config/zed"
        self.world.write(folder / "settings.json", json.dumps(SETTINGS | servers))
        self.world.write(folder / "keymap.json", json.dumps([{"bindings": KEYS}]))
        self.process = self._spawn(f"{os.environ['ZED_PREFIX']}/lib/zed/zed-editor", str(self.world.project))
        until(lambda: self._run("xdotool", "search", "--onlyvisible", "--name", "project"))
        until(lambda: len(set(self._pixels()[400_000::61])) > 8)
        self.settle()

    def quit(self):
        self.keys("F9")
        self.process.wait(60)

    def close(self):
        print(*(f"{sender}: {json.dumps(frame)[:400]}" for _, sender, frame in self._frames()[-30:]), sep="\n")
        for process in filter(None, (self.process, self._manager, self._screen)):
            process.terminate()
            process.wait()
        self._screen.stdout.close()

    # The screen

    def keys(self, *names):
        self._run("xdotool", "key", "--delay", "150", *names)

    def type(self, text):
        for number, line in enumerate(text.split("\n")):
            if number:
                self.keys("shift+Return")
            self._run("xdotool", "type", "--delay", "4", "--", line)

    def click(self, x, y):
        self._run("xdotool", "mousemove", str(x), str(y), "sleep", "0.3", "click", "1", "mousemove", "0", "0")

    def _pixels(self):
        """Xvfb keeps the screen in a file, after a header."""
        return (self.world.root / "Xvfb_screen0").read_bytes()[-900 * 900 * 4 :]

    def _takes_a_message(self):
        x, y = MESSAGE_BOX
        return self._pixels()[(y * 900 + x) * 4] > 245

    def shows_a_diff(self):
        """By the green of an added line. Zed draws none until it has loaded the file's language."""
        pixels = self._pixels()
        colours = zip(pixels[0::28], pixels[1::28], pixels[2::28], strict=True)
        return sum(red > 190 and green > red + 8 and green > blue + 8 for blue, green, red in colours) > 500

    def settle(self):
        """Until Zed has drawn what it has to draw, but for a spinner. Without a GPU one frame can take seconds."""
        before, calm, deadline = self._pixels()[::61], 0, time.monotonic() + 30
        while calm < 3 and time.monotonic() < deadline:
            time.sleep(1)
            now = self._pixels()[::61]
            before, calm = now, calm + 1 if sum(a != b for a, b in zip(before, now, strict=True)) < 20 else 0

    def shot(self, name, wait=True):
        if wait:
            self.settle()
        self._run("import", "-window", "root", str(SHOTS / f"{name}.png"))

    # The wire

    def _frames(self):
        """Each with the sidecar's process and its sender."""
        lines = (line.split(" ", 1) for line in self.log.read_text().split("\n")[:-1])
        return [(*who.split(":"), json.loads(frame)) for who, frame in lines]

    def sidecars(self):
        """The process ids of those that Zed has started."""
        return list(dict.fromkeys(int(process) for process, *_ in self._frames()))

    def problems(self):
        sidecars = {}
        for process, *pair in self._frames():
            sidecars.setdefault(process, []).append(tuple(pair))
        return [problem for pairs in sidecars.values() for problem in problems(pairs, "agent")]

    def mark(self):
        """Returns a function that gives the frames from here on."""
        start = len(self._frames())
        return lambda: Conversation(0, "\n".join(json.dumps(frame) for *_, frame in self._frames()[start:]), "")

    # What a user does

    def new_thread(self):
        since = self.mark()
        self._press_until("F6", lambda: since().params("initialize") or since().params("session/new"))
        until(lambda: since().updates("available_commands_update") and self._takes_a_message())
        self.settle()

    def _press_until(self, key, condition):
        """Zed shows its window before its panels take keys."""
        for _ in range(8):
            self.keys(key)
            with suppress(AssertionError):
                return until(condition, 30)
        raise AssertionError(f"Zed does not take {key}")

    def reopen(self):
        """The latest thread."""
        since = self.mark()
        self.keys("F7")
        until(lambda: any(self.listings()))
        self.shot("history")
        self.keys("Return")
        until(lambda: len(since().updates("available_commands_update")) > 2 and since().params("session/load"))
        self.settle()
        return since()

    def listings(self):
        return [
            frame["result"]["sessions"] for *_, frame in self._frames() if "sessions" in (frame.get("result") or {})
        ]

    def send(self, text):
        since = self.mark()
        until(self._takes_a_message)
        self.click(*MESSAGE_BOX)
        self.type(text + " ")  # which closes the menu of commands
        self.settle()
        self.keys("Return")
        until(lambda: since().params("session/prompt"))
        return since

    def ask(self, text):
        """A whole turn."""
        return self.finished(self.send(text))

    def finished(self, since):
        until(lambda: since().stop_reason, 240)
        return since()

    def answer(self, since, number, option, shot):
        """Answer the turn's question of that number, and return it."""
        [question] = until(lambda: since().params("session/request_permission")[number - 1 : number])
        self.shot(shot)
        given = self.mark()
        self.keys(ANSWERS[option])
        until(lambda: f'"optionId": "{option}"' in given().stdout)
        return question["toolCall"]

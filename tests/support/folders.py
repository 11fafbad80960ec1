"""Writes what a test needs in its agent folder and its project."""

import json
import subprocess
from pathlib import Path


def entry(name="test-worker", task="Work", agent="worker", **more):
    return {"agent": agent, "name": name, "title": f"Title of {name}", **more, "task": task}


def entries(path):
    lines = Path(path).read_bytes().split(b"\n")[:-1] if Path(path).exists() else []
    return [json.loads(line) for line in lines]


def custom(path, kind):
    return [each for each in entries(path) if each.get("customType") == kind]


class Folders:
    """For a class with `root`, `project` and `env`."""

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            path.unlink()
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    def script(self, name, body):
        path = self.write(name, f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def settings(self, **values):
        self.write("agent/pi-subagents-tui.json", values)

    def define(self, name, frontmatter="", body="", folder="agent/agents"):
        text = f"---\ndescription: The {name}.\n{frontmatter}\n---\n{body}"
        return self.write(f"{folder}/{name}.md", text)

    def git(self, *arguments, cwd=None):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        command = ["git", *identity, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd or self.project, env=self.env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().rstrip()

    def repository(self, **files):
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "test")
        self.git("config", "user.email", "test@example.invalid")
        for name, content in (files or {"base.txt": "one\ntwo\nthree\n"}).items():
            self.write(f"project/{name}", content)
        self.git("add", "-A")
        self.git("commit", "-qm", "Start")

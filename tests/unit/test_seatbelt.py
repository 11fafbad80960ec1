"""What a Mac's sandbox is told. nono checks the rules' form here, but nothing enforces them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from pi_subagents.supervisor import system
from pi_subagents.supervisor.sandbox import confine, paths, seatbelt

MODES = ("read-only", "workspace")


@pytest.fixture
def mac(monkeypatch, tmp_path):
    root = tmp_path.resolve()
    for name in ("T", "C", "T/own scratch", "project", "home"):
        (root / name).mkdir()
    monkeypatch.setattr(system, "IS_MAC", True)
    monkeypatch.setattr(os, "confstr", {65537: f"{root}/T/", 65538: f"{root}/C/"}.get)
    scratch = str(root / "T/own scratch")
    env = {"PATH": os.defpath, "HOME": f"{root}/home", "TMPDIR": scratch, paths.SCRATCH: scratch}
    monkeypatch.setattr(os, "environ", env)
    return root


def policy(mac, mode):
    return paths.policy(mode, str(mac / "project"), os.environ)


def allowed(mac, mode):
    return [rule for rule in seatbelt.rules(policy(mac, mode)) if rule.startswith("(allow")]


def confined(mac, mode, monkeypatch):
    """All but the last step, which only a Mac can take. Returns a command's environment."""
    pytest.importorskip("nono_py")
    import nono_py

    monkeypatch.setattr(confine, "_nono", lambda: nono_py)
    monkeypatch.setattr(nono_py, "apply", lambda _: None)
    confine.confine(policy(mac, mode))
    return dict(os.environ)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("need", ["/dev/fd", "/dev/ttys", "ipc-posix-sem"])
def test_a_command_has_its_descriptors_terminals_and_semaphores(mac, mode, need):
    assert any(need in rule for rule in allowed(mac, mode))


def test_a_read_only_child_may_write_only_to_devices_and_its_own_temp_folder(mac):
    writable = policy(mac, "read-only").writable
    assert [path for path in writable if not path.startswith("/dev/")] == [f"{mac}/T/own scratch"]
    descriptors, terminals = (rule for rule in allowed(mac, "read-only") if "file-" in rule)
    assert descriptors == '(allow file-write-data (subpath "/dev/fd"))'
    assert "require-all" in terminals
    assert "com.apple.sandbox.pty" in terminals


@pytest.mark.parametrize(("mode", "verdict"), [("read-only", "(deny"), ("workspace", "(allow")])
def test_only_a_workspace_child_reaches_the_keychain(mac, mode, verdict):
    rules = [rule for rule in seatbelt.rules(policy(mac, mode)) if "mach-lookup" in rule]
    assert {rule.split()[0] for rule in rules} == {verdict}


def test_a_workspace_child_has_the_users_temp_and_cache_folders(mac):
    assert {f"{mac}/T", f"{mac}/C"} <= set(policy(mac, "workspace").writable)


def test_a_workspace_child_has_pnpms_store_but_not_its_programs(mac):
    pnpm = [path for path in policy(mac, "workspace").writable if "Library/pnpm" in path]
    assert pnpm == [f"{mac}/home/Library/pnpm/store"]


def test_a_read_only_child_in_the_root_folder_keeps_its_temp_folder(mac):
    denial = seatbelt.rules(paths.policy("read-only", "/", os.environ))[0]
    assert f'(require-not (subpath "{mac}/T/own scratch"))' in denial


def test_a_workspace_childs_environment_is_left_alone(mac, monkeypatch):
    before = dict(os.environ)
    assert confined(mac, "workspace", monkeypatch) == before


@pytest.mark.parametrize(
    ("words", "start", "is_folder"),
    [
        ("", "T/own scratch/tmp.", False),
        ("-d", "T/own scratch/tmp.", True),
        ("--directory", "T/own scratch/tmp.", True),
        ("-dt 'a name'", "T/own scratch/a name.", True),
        ("-q here.XXXXXX", "project/here.", False),
    ],
)
def test_a_read_only_childs_mktemp_takes_apples_options_and_uses_its_own_folder(
    mac, monkeypatch, words, start, is_folder
):
    env, folder = confined(mac, "read-only", monkeypatch), mac / "project"
    script = f"command -v mktemp; mktemp {words}"
    said = subprocess.check_output(["/bin/sh", "-c", script], env=env, cwd=folder, text=True)
    program, made = said.splitlines()
    assert program.startswith(env["TMPDIR"])
    assert str(folder / made).startswith(f"{mac}/{start}")
    assert (folder / made).exists()
    assert (folder / made).is_dir() == is_folder


def test_a_mktemp_that_the_user_installed_is_not_replaced(mac, monkeypatch):
    (mac / "home/mktemp").touch(0o755)
    os.environ["PATH"] = f"{mac}/home:{os.defpath}"
    path = confined(mac, "read-only", monkeypatch)["PATH"]
    assert shutil.which("mktemp", path=path) == f"{mac}/home/mktemp"


def test_a_read_only_childs_git_has_a_copy_of_the_users_xcrun_cache(mac, monkeypatch):
    (mac / "T/xcrun_db").write_text("where git is")
    cache = Path(confined(mac, "read-only", monkeypatch)["xcrun_db"])
    assert (cache.parent, cache.read_text()) == (mac / "T/own scratch", "where git is")

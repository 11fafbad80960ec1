"""The law of worktrees: a child sees, and after its merge leaves, what one in the checkout would.

Commands are drawn from a seed and run in two equal projects, once by a plain child and once by an
isolated one. To cover another kind of project, add a line to `SET_UPS`.
"""

import os
import random
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

import pytest

from pi_subagents.supervisor.protocol import requests
from tests.support import disks
from tests.support.worktrees import GIT, everything_in, merge, worktrees_of

SEEDS = range(int(os.environ.get("LAW_SEEDS", "3")))
COMMANDS = 12
FILES = r"""
    mkdir -p src/ui docs; git init -q -b main
    printf 'one\ntwo\n' > a.txt; printf 'six\nten\n' > b.txt; printf 'dos\r\nline\r\n' > src/dos.txt
    printf '#!/bin/sh\necho hi\n' > src/run.sh; chmod +x src/run.sh; printf '\0\1\2' > src/pic.bin
    echo button > src/ui/button.tsx; printf 'cell\nout 1\n' > src/book.nb; echo é > 'docs/grü ße.md'
    ln -s ../a.txt src/link; echo secret > src/key; chmod 600 src/key; echo '*.log' > .gitignore
    seq 60000 > docs/long.txt
"""
HOOK = """printf '#!/bin/sh\\necho the hook ran; ! git diff --cached --name-only | grep 1\\n'"""
LOOK = (
    r"find . \( -name .git -o -name '*.log' \) -prune -o -type f -exec cksum {} +"
    r" -o -type l -exec readlink {} \; -o -print | sort"
)


@dataclass(frozen=True)
class SetUp:
    before_commit: str = ""
    after_commit: str = ""
    folder: str = ""
    disk: str = ""
    commits: bool = True
    """False where the user's uncommitted files, which a worktree hides, would change a commit."""


SET_UPS = {
    "clean": SetUp(),
    "another mount": SetUp(after_commit="echo new > new.txt", disk="other", commits=False),
    "git's folder on another mount": SetUp(disk="git elsewhere"),
    "a case-insensitive disk": SetUp(disk="ignores case"),
    "autocrlf": SetUp("git config core.autocrlf true"),
    "eol attributes": SetUp("echo '* text=auto eol=crlf ident' > .gitattributes"),
    "a lossy filter": SetUp(
        "git config filter.strip.clean 'sed /^out/d'; echo '*.nb filter=strip' > .gitattributes"
    ),
    "a filter with a key": SetUp(
        "mkdir .git/git-crypt; echo 'tr a-z n-za-m' > .git/git-crypt/key;"
        " for way in clean smudge; do"
        " git config filter.crypt.$way 'sh \"$(git rev-parse --git-dir)/git-crypt/key\"'; done;"
        " git config filter.crypt.required true; echo '*.txt filter=crypt' > .gitattributes"
    ),
    "hooks": SetUp("", f"{HOOK} > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"),
    "ignored hooks": SetUp(
        "",
        f"mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; {HOOK} > .husky/_/pre-commit;"
        " chmod +x .husky/_/pre-commit; git config core.hooksPath .husky/_",
    ),
    "a dirty index": SetUp(
        after_commit="echo staged >> a.txt; echo s > staged.txt; git add -A; echo more >> a.txt;"
        " git rm -q --cached b.txt; rm src/dos.txt; mkdir empty new; echo n > new/n.txt",
        commits=False,
    ),
    "hidden edits": SetUp(
        after_commit="git update-index --skip-worktree a.txt; echo mine >> a.txt;"
        " git update-index --assume-unchanged b.txt; echo mine >> b.txt;"
        " git config core.fileMode no"
    ),
    "a submodule": SetUp(
        f"git init -q ../lib; echo lib > ../lib/lib.txt; git -C ../lib add -A; {GIT} -C ../lib"
        " commit -qm lib; git -c protocol.file.allow=always submodule add -q ../lib sub",
        "echo mine >> sub/lib.txt",
        commits=False,
    ),
    "a subfolder": SetUp(after_commit="echo new > src/new.txt", folder="src", commits=False),
    "a sparse checkout": SetUp(after_commit="git sparse-checkout set src", commits=False),
}


def draw(chance, folder, step, commits):
    """A command that suits what the folder now holds."""
    own = [p for p in sorted(everything_in(folder)) if ".git" not in p and ".husky" not in p]
    files = [p for p in own if (folder / p).is_file() and not (folder / p).is_symlink()]
    folders = [p for p in own if (folder / p).is_dir() and not (folder / p).is_symlink()]
    folders = [p for p in folders if not (folder / p / ".git").exists()]
    file, other = (quote(f"./{chance.choice(files or ['none'])}") for _ in range(2))
    inner = quote(f"./{chance.choice(folders or ['none'])}")
    new = quote(f"./{chance.choice(['.', *folders])}/{chance.choice(['n', '-x', 'ü ß'])}{step}")
    recased = Path(name := chance.choice([*files, *folders] or ["none"]))
    recased = quote(f"./{recased.with_name(recased.name.swapcase())}")
    choices = [
        f"echo {step} >> {file}",
        f"printf 'a\\r\\nb\\n{step}' > {file}",
        f"printf '\\0{step}' > {chance.choice([file, new])}",
        f"printf 'out {step}\\n' > {new}.{chance.choice(['nb', 'txt', 'sh'])}",
        f"(umask 077; mkdir {new}; echo x > {new}/private)",
        f"chmod {chance.choice(['+x', '-x', '600', '664'])} {file}",
        f"chmod 750 {inner}",
        f"mkdir -p {new}/empty",
        f"rm {file}",
        f"rm -r {inner}",
        f"mv {file} {new}",
        f"mv {inner} moved{step}",
        f"mv {quote(f'./{name}')} between && mv between {recased}",
        f"mv {file} between && mv {other} {file}; mv between {other}",
        f"mv {inner} real{step} && ln -s real{step} {inner}",
        f"rm -r {inner} && echo x > {inner}",
        f"rm {file} && mkdir {file} && echo x > {file}/inside",
        f"ln -sf {other} {chance.choice([file, new])}",
        f"cp {file} {new}",
    ]
    committing = f"git add -A; {GIT} commit -qm {step} 2>&1 | grep hook; git log --format=%s"
    return chance.choice([*choices, *[committing] * 3 * commits])


def shell_in(folder, env, command):
    done = subprocess.run(["sh", "-c", command], cwd=folder, env=env, capture_output=True)
    return done.returncode, done.stdout


@pytest.fixture
def project(rig):
    """Makes one of a set-up."""
    with ExitStack() as stack:

        def make(name, set_up):
            (home := rig.root / name).mkdir()
            if set_up.disk == "other":
                home = stack.enter_context(disks.on_another_mount(rig.root))
            elif set_up.disk == "ignores case":
                stack.enter_context(disks.ignoring_case(home))
            (top := home / "project").mkdir()
            steps = (FILES, set_up.before_commit, f"git add -A; {GIT} commit -qm Start")
            script = "\n".join(("set -e", *steps, set_up.after_commit))
            assert shell_in(top, rig.env, script)[0] == 0
            if set_up.disk == "git elsewhere":
                other = stack.enter_context(disks.on_another_mount(rig.root))
                (top / ".git").write_text(f"gitdir: {shutil.move(top / '.git', other)}\n")
            for path in everything_in(top):  # As in a clone, where many have one time and size.
                os.utime(top / path, (10**9, 10**9), follow_symlinks=False)
            rig.git("update-index", "-q", "--refresh", cwd=top)
            return top

        yield make


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", SET_UPS)
async def test_a_merged_worktree_child_does_what_a_plain_one_does(rig, project, name, seed):
    set_up, chance = SET_UPS[name], random.Random(f"{name} {seed}")
    plain, isolated = project("plain", set_up), project("isolated", set_up)
    before, shells = everything_in(isolated), {}
    for child, top, how in (("plain", plain, None), ("isolated", isolated, "worktree")):
        rig.project = top / set_up.folder
        shells[child] = await rig.shell()
        await shells[child].launch(child, isolation=how)
    jobs, ran = [rig.child(child).job for child in shells], []
    for step in range(COMMANDS):
        ran.append(draw(chance, Path(jobs[0].cwd), step, set_up.commits))
        for command in (LOOK, ran[-1]):
            expected, seen = (shell_in(job.cwd, job.env, command) for job in jobs)
            assert seen == expected, ran
    for child in shells:
        await rig.child(child).finishes()
    assert everything_in(isolated) == before

    shell, outcome = shells["isolated"], everything_in(plain)
    # A child that undoes the user's uncommitted work is the one exception, and the result names it.
    undone = (await shell.result("isolated")).worktree.undone
    await merge(shell, "isolated")
    if not undone:
        assert everything_in(isolated) == outcome, ran
        await shell.request(requests.UndoMerge())
        assert everything_in(isolated) == before, ran
    else:
        await merge(shell, "isolated", files=(".", *undone))
    said = await merge(shell, "isolated", remove=True)
    assert everything_in(isolated) == outcome, ran
    assert worktrees_of(rig) == [] or "Only git shows" in said, said

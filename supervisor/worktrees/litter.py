"""The new files that a child's check has made. They are no work, until the child touches one."""

from collections.abc import Mapping

from pi_subagents.supervisor.data import Data, Worktree
from pi_subagents.supervisor.worktrees import baseline
from pi_subagents.supervisor.worktrees.files import listing
from pi_subagents.supervisor.worktrees.files.git import Git
from pi_subagents.supervisor.worktrees.files.listing import Listing

Stamps = dict[str, tuple[int, int]]
_FILE = "litter.json"
_FOLDER = (0, 0)


class Litter(Data, frozen=True):
    made: Stamps = {}
    """With the time and size that the last check left."""
    before: tuple[str, ...] | None = None
    """While a check runs, the new paths that are the child's own."""
    files: tuple[str, ...] = ()
    """And all the files that are no litter."""
    version: int = 1


def note_check(worktree: Worktree, env: Mapping[str, str], *, has_ended: bool) -> None:
    """Just before a check, and just after. What one that is cut off has made counts as work."""
    known, noted = baseline.read_files(worktree.path).listing, _read(worktree)
    found = listing.read(worktree.path, env, known, enters_repositories=True)
    new = {path: e for path, e in _stamps(worktree, found).items() if path not in known}
    if not has_ended:
        own = tuple(path for path, stamp in new.items() if noted.made.get(path) != stamp)
        files = tuple(path for path in found.files if noted.made.get(path, ()) != new.get(path))
        baseline.write_file(worktree.path, _FILE, Litter(noted.made, own, files))
    elif noted.before is not None:
        made = {path: new[path] for path in new.keys() - set(noted.before)}
        if any(path not in found.files for path in noted.files):
            # It has removed a file, or moved it. If so, the new name is work too.
            made = {path: stamp for path, stamp in made.items() if path in noted.made}
        baseline.write_file(worktree.path, _FILE, Litter(made))


def leave_out(worktree: Worktree, git: Git, found: Listing) -> set[str]:
    """Takes it out of the listing, and returns its paths."""
    if not (made := _read(worktree).made):
        return set()
    now = _stamps(worktree, found)
    litter = {path for path in made if now.get(path) == made[path]} - set(git.fields("ls-files"))
    litter -= listing.folders_of(e for e in (*found.files, *found.folders) if e not in litter)
    for path in litter:
        found.files.pop(path, None)
        found.folders.pop(path, None)
    return litter


def _stamps(worktree: Worktree, found: Listing) -> Stamps:
    stamps = {path: (stamp.modified, stamp.size) for path, stamp in found.files.items()}
    stamps |= dict.fromkeys((*found.folders, *found.dependencies), _FOLDER)
    return stamps | listing.ignored_stamps(worktree.path, found)


def _read(worktree: Worktree) -> Litter:
    return baseline.read_file(worktree.path, _FILE, Litter) or Litter()

from pi_subagents.app.console.preferences import Comment, Preferences, Progress


def test_two_consoles_keep_each_others_drafts_in_a_file_of_format_one(tmp_path):
    path = tmp_path / "console.json"
    path.write_text('{"version":1,"theme":"nord","drafts":{"a":"old"}}')
    one, two = Preferences(path), Preferences(path)
    one.keep("b", "from one")
    two.keep("c", "from two \ud83d")
    one.save()
    two.save()
    again = Preferences(path)
    assert again.theme == "nord"
    assert [again.draft(each) for each in "abc"] == ["old", "from one", "from two \ud83d"]


def test_a_review_is_remembered_for_as_long_as_its_worktree_exists(tmp_path):
    path, progress = tmp_path / "console.json", Progress("b", "a", (Comment("f", 1, "+x", "No"),))
    (worktree := tmp_path / "worktree").mkdir()
    first = Preferences(path)
    first.keep_progress(str(worktree), progress)
    first.save()
    second = Preferences(path)
    assert second.progress(str(worktree)) == progress
    worktree.rmdir()
    second.keep("any", "draft")
    second.save()
    assert Preferences(path).progress(str(worktree)) == Progress()

from pi_subagents.app.console.preferences import Preferences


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

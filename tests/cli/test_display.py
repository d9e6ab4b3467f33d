from cli.display import plain, table


def test_control_characters_are_spelt_out():
    assert plain("\x1b[2Jred\r\n\u202e[bold]é") == "\\x1b[2Jred\\r\\n\\u202e[bold]é"


def test_columns_line_up_around_wide_characters():
    assert table(["NAME", ">N", "NOTE"], [["計算", 7, None], ["abcde", 100, "x"]]) == [
        "NAME     N  NOTE",
        "計算     7  -",
        "abcde  100  x",
    ]


def test_only_the_last_column_is_cut_to_fit():
    row = table(["ID", "WHY"], [[1, "x" * 100]], columns=40)[1]
    assert row.startswith("1   xxx")
    assert row.endswith("…")
    assert len(row) <= 40

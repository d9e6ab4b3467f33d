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
    row = table(["ID", "WHY"], [[1, "x" * 100]], columns=60)[1]
    assert row.startswith("1   xxx")
    assert row.endswith("…")
    assert len(row) <= 60


def test_in_a_narrow_terminal_long_text_gets_its_own_line():
    _, short, long = table(["ID", "WHY"], [[1, "n1"], [2, "waiting for 4 cores"]], columns=23)
    assert short == "1   n1"
    assert [line.strip() for line in long.splitlines()] == ["2", "waiting for 4 cores"]

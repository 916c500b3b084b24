from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl
from nlrelu_tf.errors import InputError


def make_table(count=60, seed=0):
    generator = np.random.default_rng(seed)

    def with_gaps(values):
        return pd.Series(values).mask(generator.random(count) < 0.15)

    return pd.DataFrame(
        {
            "row": np.arange(count) + 0.25,
            "price": with_gaps(generator.normal(20, 5, count).round(2)),
            "town": with_gaps(generator.choice(["Köln", "Oslo", "Rome, IT"], count)),
            "member": generator.random(count) < 0.5,
            "agreed": with_gaps((generator.random(count) < 0.5).astype(object)),
            "bought": generator.choice(["no", "yes"], count),
        }
    )


TABLE = make_table()
CLEAN = nl.load_dataset(TABLE, target="bought")
TEXT = TABLE.to_csv(index=False, lineterminator="\n")


def load_text(text, name="data.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return nl.load_dataset(name, target="bought")


@given(st.integers(30, 80), st.integers(0, 99))
def test_numbers_categories_booleans_and_gaps_become_features(count, seed):
    table = make_table(count, seed)
    dataset = nl.load_dataset(table, target="bought")
    x = pd.DataFrame(np.r_[dataset.x, dataset.x_test], columns=dataset.table.features)
    given = table.loc[x["row"].astype(int)].reset_index(drop=True)
    median = given["price"][: dataset.size].quantile(0.5, "higher")
    np.testing.assert_allclose(x["price"], given["price"].fillna(median), rtol=1e-6)
    np.testing.assert_array_equal(x["town is Köln"], given["town"] == "Köln")
    np.testing.assert_array_equal(x["member"], given["member"])
    if given["price"][: dataset.size].hasnans:
        np.testing.assert_array_equal(x["price is missing"], given["price"].isna())
    assert [dataset.classes[y] for y in np.r_[dataset.y, dataset.y_test]] == list(given["bought"])
    assert dataset.x.dtype == np.float32 and not dataset.has_raw_pixels


def test_every_form_of_a_table_gives_the_same_data():
    TABLE.to_parquet("data.parquet")
    TABLE.to_csv("data.csv.gz", index=False)
    TABLE.to_csv("indexed.csv")
    blank = "," * 5 + "\n"
    datasets = [
        *(nl.load_dataset(name, target="bought") for name in ("data.parquet", "data.csv.gz", "indexed.csv")),
        nl.load_dataset(TABLE.convert_dtypes(), target="bought"),
        nl.load_dataset(TABLE.astype({"town": "category", "bought": "category", "price": object}), target="bought"),
        nl.Dataset.from_arrays(TABLE.drop(columns="bought"), TABLE["bought"]),
        load_text(TABLE.to_csv(sep="\t", index=False), "data.TSV"),
        load_text(TEXT.replace("\n", "\r\n"), encoding="utf-8-sig"),
        load_text(TEXT.replace("\n", "\n" + blank, 3) + blank),
        load_text(TEXT.replace("\n", ",,\n")),
        load_text(TEXT.replace("bought", " Bought").replace("Oslo", "Århus").replace(", IT", ",\N{NBSP}IT", 2)),
        load_text(TEXT.replace("Oslo", "Oslo ", 3).replace(",,", ", ,").replace("yes", " yes", 2)),
    ]
    assert [dataset.fingerprint for dataset in datasets] == [CLEAN.fingerprint] * len(datasets)


def changed(column, change):
    return TABLE.assign(**{column: change(TABLE[column].astype(object))}).to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.to_csv(sep=";", index=False).replace(",", ""), "no column 'bought'.*semicolons"),
        ("Sales,,,,,\n" + TEXT, "no column 'bought'.*title rows"),
        ("Sales\n" + TEXT, "don't fit its first line.*title rows"),
        (TEXT.replace("bought", "bought?"), r"Did you mean 'bought\?'"),
        (TEXT.replace("no\n", "no,1\n", 1), "don't fit its first line"),
        (TEXT + "1,900,,,,\n", "target 'bought' has 1 missing, first in row 62"),
        (changed("price", lambda c: c.map(lambda v: f"{v}".replace(".", ","), "ignore")), "'price' holds numbers"),
        (changed("price", lambda c: c.map("${:.2f}".format, "ignore")), r"'price'.*has '\$"),
        (changed("price", lambda c: c.map("{} kg".format, "ignore")), "'price'.* kg'"),
        (changed("price", lambda c: c.fillna("?")), r"'price'.*has '\?'"),
        (changed("price", lambda c: c.mask(c.index == 5, "#DIV/0!")), "'price'.*row 7 has '#DIV/0!'"),
        (changed("price", lambda c: c.mask(c.index == 5, np.inf)), "'price' holds inf in row 7"),
        (TEXT.split("\n")[0], "no rows"),
        ("", "can't be read as a table"),
    ],
    ids=lambda value: value[:30] if "\n" not in value else "",
)  # fmt: skip
def test_a_file_that_cannot_be_read_rightly_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        load_text(text)


def test_other_mistakes():
    with pytest.raises(InputError, match="not UTF-8"):
        load_text(TEXT, encoding="cp1252")
    calls = {
        "Name the column to predict.*'price'": (TABLE, None),
        "target names a column": ("digits", "y"),
        "no file or folder": ("absent.csv", "y"),
        "more than one column named 'town'": (TABLE[["town", "town", "bought"]], "bought"),
        "no column to learn from": (TABLE[["bought"]], "bought"),
        "'lists' must hold one number or text": (TABLE.assign(lists=[[1]] * 60), "bought"),
    }
    for cause, (source, target) in calls.items():
        with pytest.raises(InputError, match=cause):
            nl.load_dataset(source, target=target)


def test_identifiers_and_copies_of_the_target_are_named_and_not_learned_from():
    generator = np.random.default_rng(0)
    extra = {
        "number": generator.permutation(60) + 1,
        "CustomerId": generator.integers(10**7, 10**8, 60),
        "name": [f"person {number}" for number in range(60)],
        "code": TABLE["bought"].map({"no": 7, "yes": 2}),
        "outcome": TABLE["bought"].str.upper(),
        "day": pd.date_range("2020-01-01", periods=60),
    }
    dataset = nl.load_dataset(TABLE.assign(**extra), target="bought")
    assert dataset.fingerprint == CLEAN.fingerprint
    notes = " ".join(dataset.notes)
    for note in ("identifier: 'number', 'CustomerId'", "text: 'name'", "target: 'code', 'outcome'", "date): 'day'"):
        assert note in notes


def test_honest_columns_are_kept():
    generator = np.random.default_rng(0)
    honest = {
        "income": generator.integers(10**4, 10**6, 60),
        "paid": generator.integers(20, 70, 60),
        "doors": generator.choice(["2", "3", "4", "5more"], 60),
        "key": list("0123456789AB") * 5,
        "hint": TABLE["bought"].where(TABLE.index > 1, "maybe"),
    }
    columns = nl.load_dataset(TABLE.assign(**honest), target="bought").table.columns
    assert [column.name for column in columns][-5:] == list(honest)


def test_quantities_and_several_targets():
    table = TABLE.assign(cost=np.sin(TABLE["row"]), cents=100 * np.sin(TABLE["row"]))
    dataset = nl.load_dataset(table, target="cost")
    np.testing.assert_allclose(dataset.y, np.sin(dataset.x[:, 0]), atol=1e-6)
    assert dataset.classes == () and "Not learned from, as a copy of the target: 'cents'." in dataset.notes
    assert nl.load_dataset(table, target=["cost", "member"]).y.shape == (48, 2)


def test_copies_that_differ_only_in_their_identifier_stay_together():
    dataset = nl.load_dataset(pd.concat([TABLE, TABLE]).assign(id=range(120)), target="bought")
    assert not set(dataset.x[:, 0]) & set(dataset.x_test[:, 0])


def test_a_given_test_split_changes_no_statistic():
    x, y = TABLE.drop(columns="bought"), TABLE["bought"]
    other = x[40:].assign(price=1e6, town="Lima")
    plain, poisoned = (
        nl.Dataset.from_arrays(x[:40], y[:40], test, y[40:]) for test in (x[40:], other[x.columns[::-1]])
    )
    assert plain.table == poisoned.table
    towns = [name.startswith("town") for name in plain.table.features]
    assert not poisoned.x_test[:, towns].any()


def test_only_the_commonest_categories_get_features():
    codes = np.r_[np.arange(600) % 150, np.zeros(100, int)]
    table = pd.DataFrame({"shop": [f"shop {code} b" for code in codes], "n": np.arange(700) / 7, "y": codes % 2})
    assert nl.load_dataset(table, target="y").input_shape == (101,)


@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")
def test_a_saved_model_takes_the_raw_columns_with_gaps_and_new_categories():
    table = TABLE.assign(zone=pd.Categorical([1, 50, None] * 20)).rename(columns={"price": "price €/kg"})
    table.loc[0, "town"] = " Oslo"
    dataset = nl.load_dataset(table, target="bought")
    dataset.table.attach(keras.Sequential([keras.Input(dataset.input_shape), keras.layers.Identity()])).save("m.keras")
    model = keras.models.load_model("m.keras", safe_mode=True)

    def predict(rows):
        rows = rows.fillna({"town": ""})
        columns = {name: rows[name].to_numpy(raw.dtype.replace("string", "O")) for name, raw in model.input.items()}
        return model.predict(columns, verbose=0)

    x = np.r_[dataset.x, dataset.x_test]
    np.testing.assert_array_equal(predict(table.loc[x[:, 0].astype(int)]), x)
    are_categories = [name.startswith(("town", "zone")) for name in dataset.table.features]
    assert not predict(table.assign(town="Lima", zone=7))[:, are_categories].any()


@given(st.lists(st.integers(3, 60), min_size=2, max_size=6))
def test_the_test_split_of_a_sorted_table_is_stratified(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    dataset = nl.load_dataset(pd.DataFrame({"n": np.sin(np.arange(len(y))), "y": y}), target="y")
    share = dataset.test_size / len(y)
    assert np.abs(np.bincount(dataset.y_test, minlength=len(counts)) - share * np.array(counts)).max() <= 1
    assert set(dataset.y) == set(y)

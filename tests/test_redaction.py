import json
import re

import pytest

from sparkprep.cli.running import read_config
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.redaction import is_masked, recorded, redacted
from sparkprep.storage import Location
from sparkprep.tasks.recipes import RECIPES

URIS = {
    "s3://KEY:hunter2@bucket/a@b.csv": "s3://***@bucket/a@b.csv",
    "s3://KEY:ab/cd@bucket": "s3://***@bucket",
    "s3a://KEY:12/c?d@e@bucket/a": "s3a://***@bucket/a",
    "https://hunter2@host/a": "https://***@host/a",
    "postgresql://me:hunter2@host:5432/db": "postgresql://***@host:5432/db",
    "abfss://box@account/a?region=1&sig=a%2Fb&sp=r": "abfss://box@account/a?region=1&sig=***&sp=***",
    "https://host/a?X-Amz-Signature=abc": "https://host/a?X-Amz-Signature=***",
    "sftp://host/a?passphrase=a;b&c": "sftp://host/a?passphrase=***",
}
HARMLESS = [
    "lang_key=en/val.csv",
    "password=old/a;token=b?sig=c.csv",
    "file:///data/a;password=b",
    "s3://bucket/key=en/a:b@c.csv?region=x",
    "hdfs://host:8020/data/me@work.csv",
    "hdfs://[::1]:8020/me@work.csv",
    "abfss://box@account/a",
    "s3://bucket/part-?/day=1/a.csv",
]


@pytest.mark.parametrize(("uri", "masked"), URIS.items())
def test_a_uri_loses_its_secrets_wherever_it_stands(uri, masked):
    options = recorded({"input": [uri], "test": uri, "option": [f"url={uri}"]})
    assert options == {"input": [masked], "test": masked, "option": ["url=***"]}
    assert recorded(options) == options
    assert redacted(uri) == masked.replace("***@", "")
    assert is_masked(masked) and not is_masked(uri)


@pytest.mark.parametrize("path", HARMLESS)
def test_a_path_with_no_secret_stays(path):
    assert recorded({"test": path}) == {"test": redacted(path)} == {"test": path}


def test_only_harmless_reader_options_are_stored():
    others = ["password", "sfPassword", "fs.azure.account.key.x", "pem", "sessionInitStatement", "query"]
    assert recorded({"option": [f"{key}=a;b=c" for key in others]})["option"] == [f"{k}=***" for k in others]
    plain = ["sep=;", "mergeSchema=true", "schema=a int", "field=data"]
    options = {"option": plain, "where": "a = 's3://a:b@c' or b like '***@%'", "length": 3, "test": None}
    assert recorded(options) == options and not is_masked([*options.values()])
    assert redacted("jdbc:oracle:thin:me/hunter2@//h:1521/db") == "jdbc:oracle:***"


@pytest.mark.parametrize("uri", [*URIS, f"s3://KEY:{'hunter2' * 20}@bucket/a"])
def test_no_error_shows_the_keys_in_a_uri(uri):
    for message in (f"{uri}: no such file.", f"Cannot parse '{uri}'", f"Not {shorten(uri)}."):
        shown = str(InputError(message))
        assert "://" in shown and not re.search("hunter2|KEY|abc|a%2Fb", shown)


def test_a_location_that_cannot_be_opened_is_named_without_its_secrets():
    with pytest.raises(ParameterError, match=r"nosuch://bucket/a\?sig=\*\*\*: pyarrow cannot") as error:
        Location.of("nosuch://me:hunter2/x@bucket/a?sig=hunter2")
    assert "hunter2" not in str(error.value)


@pytest.fixture
def config(tmp_path):
    def read(options, **given):
        manifest = {"task": "lm", "splits": {}, "versions": {}, "options": options}
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        return read_config(str(tmp_path), RECIPES["lm"], given)

    return read


@pytest.mark.parametrize("masked", ["s3://***@bucket/a", "lang_key=***"])
def test_config_asks_for_a_masked_value_and_takes_it(config, masked):
    options = {"input": masked, "test": masked}
    with pytest.raises(ParameterError, match="Give --test again"):
        config(options)
    assert config(options, test="a.txt") == {"test": "a.txt"}


def test_a_reader_option_given_again_joins_the_recorded_ones(config):
    options = recorded({"option": ["sep=;", "password=a"]})
    for given in ({}, {"option": ("sep=,",)}):
        with pytest.raises(ParameterError, match=r"password=\*\*\*.*Give --option again"):
            config(options, **given)
    assert config(options, option=("password=a",)) == {"option": ["sep=;", "password=a"]}

"""Calls of every function that PostgreSQL has too, on values at the edges of their types."""

import itertools
import math
import os
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

# The most calls of one form. Forms that have more are sampled.
CALLS_A_FORM = int(os.environ.get("TRANSOM_CALLS_A_FORM", "60"))


def texts(*words: str) -> list[str]:
    return ["'" + word.replace("'", "''") + "'" for word in words]


def typed(kind: str, values: list[str]) -> list[str]:
    return [f"CAST({value} AS {kind})" for value in [*values, "NULL"]]


def words(text: str) -> list[str]:
    return texts(*text.split())


def lines(text: str) -> list[str]:
    return texts(*re.split(r"\s*\n\s*|\s+\|\s+", text.strip()))


DECIMALS = "0.0 0.5 -0.5 1.0 -1.0 1.5 2.5 -2.5 0.1 0.3 2.675 -0.04 10.0 99.995 1234.5 -1234.567"
INSTANTS = """
    2026-03-01 08:04:05.067Z | 2026-03-29 00:59:59.999999Z | 2026-03-29 01:00Z
    2026-03-28 01:30Z | 2026-10-24 00:30Z | 2026-10-25 00:30Z | 2026-10-25 01:30Z
    2024-02-29 12:00Z | 2026-01-31 23:30Z | 2027-01-01 00:00Z | 2020-12-31 11:00Z
    2025-09-07 04:00Z | 2025-09-06 04:30Z | 2025-04-06 03:30Z | 1969-12-31 23:59:59.5Z
    2000-01-01 00:00Z | 2026-08-31 21:15:30.5Z
"""
DOCUMENTS = """
    null | true | 0 | 9 | 10 | -1.5 | 9007199254740993 | "a" | "10" | "" | [] | {} | [1, 2, 3]
    [null, "a", [1], {"a": 1}] | [{"a": 1}, {"a": 31, "b": null}, {"b": "x"}] | ["a", "b"]
    {"a": 1} | {"a": null, "b": {"a": [19, 31], "c": null}} | {"a": [19, 31], "é b": "x"}
    {"a": {"b": 2}, "a,b": 3, "1": true} | [[1, 2], [3]] | {"a": "10", "b": 10}
"""

VALUES = {
    "bool": typed("BOOLEAN", ["TRUE", "FALSE"]),
    "int": typed(
        "BIGINT",
        words("0 1 -1 2 -7 12 255 1250 9007199254740993 9223372036854775807 -9223372036854775808"),
    ),
    # PostgreSQL counts characters and places with 32 bits.
    "n": typed("INT", words("-100 -2 -1 0 1 2 3 7 100")),
    "bit": typed("INT", words("0 1 7 8 63 64 -1")),
    "float": typed("FLOAT8", words(DECIMALS + " 1e15 1e-7 9.3e18 1e308 -1e308 5e-324")),
    # Some functions are PostgreSQL's only for its decimal type, which is Transom's FLOAT.
    "decimal": typed("NUMERIC", words(DECIMALS)),
    "fraction": ["0", "0.25", "0.5", "0.9", "1"],
    "text": typed(
        "TEXT",
        texts(
            *["", " ", "a", "A", "ab", "abcabc", " a b ", "\ta\n", "a,b,,c", ",", "é€😀", "Straße"],
            *["o'neil 2nd-floor_x", "50%", "a\\b", "one\ntwo", "aaa", "ΟΔΟΣ", "t=21 h=40"],
        ),
    ),
    "part": typed("TEXT", texts("", "a", "aa", "bc", ",", " ", "€", "xy")),
    "like": texts("", "%", "_", "a%", "%C", "_b%", "50\\%", "%\\\\%", "É%", "a.", "%!%", "%\\"),
    "regex": texts(
        *["", "a", "^a", "a*", "b*", "c$", "^two", "e.t", "(a)(x)?", r"(\w+)=(\d+)", r"\s+"],
        *["[,;]", "[[:alpha:]]+", "a|ab", "(", "a{2}", r"\bb", r"\yb", "a b", "[^a]+", "a+?"],
    ),
    "flags": texts("", "i", "n", "m", "s", "x", "ic", "g", "z"),
    "replacement": texts("", "-", r"<\1>", r"\&\&", "\\\\", "$1", r"\x"),
    "format": texts("%s", "%s%%%s", "%2$s %s", "%5s|%-5s|", "%1$s%1$s", "%3$s", "%d", "%", "%L"),
    "bytes": typed("BYTEA", texts("", "door", "\\x00ff80", "\\xc3a9", "\\x" + "41" * 60)),
    "time": typed("TIMESTAMPTZ", lines(INSTANTS)),
    "date": typed(
        "DATE", words("2026-03-01 2026-03-29 2026-03-30 2024-02-29 2025-09-07 1969-12-31")
    ),
    "clock": typed("TIME", words("00:00 02:45 8:05:30.25 12:00 23:59:59.6 24:00")),
    "interval": typed(
        "INTERVAL",
        lines("""
            0 seconds | 1 second | -1.5 seconds | 15 minutes | 1 hour | 27 hours | -27 hours
            1 day | 24 hours | -1 day | 7 days | 1 month | 30 days | -1 month | 1 day -1 hour
            1 year 2 months 3 days 04:05:06.789 | -14 months | 25 years
        """),
    ),
    "zone": words("UTC Asia/Tokyo Asia/Kathmandu America/New_York Europe/Berlin +02:00 Mars"),
    "unit": words(
        "microseconds milliseconds second minute hour day week month quarter year decade"
        " century millennium DAYS fortnight"
    ),
    "field": words("dow isodow doy isoyear epoch timezone timezone_hour timezone_minute"),
    "year": ["1969", "2024", "2026"],
    "month": ["0", "2", "3", "10", "13"],
    "day": ["0", "1", "25", "29", "31"],
    "hour": ["-1", "0", "2", "23", "24"],
    "second": ["0", "5.25", "59.999999", "60", "-1"],
    "picture": lines("""
        YYYY-MM-DD HH24:MI:SS.MS | YYY YY Y Q | IYYY IYY IY I IW ID | WW W D DDD | J
        Month MONTH month Mon MON mon | Day DAY day Dy DY dy | FMMonth FMDay FMDD FMMM FMHH24 FMMI
        HH HH12 AM pm | A.M. | US FF1 FF2 FF3 FF4 FF5 FF6 | SSSS SSSSS | TZ tz OF TZH:TZM
        DDth DDTH FMDDth MMth | RM rm FMRM | AD bc B.C. | "Q"Q "of" YYYY | yyyy-mm-dd"T"hh24
        HH24h | FMMS FMUS FMYY | "a\\"b" \\"YY | TMMonth TMDy | FXYYYY | DD Mon at HH24 | Week IW
    """),
    "length": lines("HH24:MI:SS | DD HH24 MI SS MS | FMHH24:FMMI | YYYY MM | HH12 | Day"),
    "digits": words(
        "9 999 0999 990.00 FM999.99 FM990.09 FM9,990.00 9G999D9 S999.9 FMS000 .99 FM.99 9.9"
        " FM9 99,99 FM999. 999. 999MI 999S 9.9EEEE RN"
    ),
    "json": typed("JSONB", lines(DOCUMENTS)),
    "key": texts("a", "b", "1", "", "é b"),
    "keys": texts("{}", "{a}", "{b,a,1}", "{a,-1}", "{0}", "{9}", "{-9}", '{"a,b"}', "{ a , b }"),
    "path": lines("""
        $ | $.a | $.* | $[*] | $[0] | $[last] | $[1] | $.a[*] | $[*].a | $.b.a[1] | $."é b"
        $.a[0] | $[*][*] | $ ? (@.a > 30) | $.a ? (@ > 30) | $ ? (@ == 10) | $ ? (@ != 10)
        $[*] ? (@.a == 1 || @.b == "x") | $[*] ? (@.a >= 1 && @.a < 31) | $ ? (@.a == null)
        $ ? (@.a != null) | $ ? (@ == true) | $.* ? (@ > "1") | $ ? (@ == 9007199254740992)
        $[0 to 1] | $[last - 1] | $.** | $.size() | strict $.a | $."\\u00e9 b" | $[-1] | $.a-1
    """),
    "ints": ["ARRAY[1]", "ARRAY[3, 1, 2, 1]", "ARRAY[10, NULL, 9]", "ARRAY[2, 3]"],
    "item": typed("INT", ["1", "2", "9"]),
    "strings": ["ARRAY['a']", "ARRAY['b', 'a']", "ARRAY['', NULL, 'é', '10']"],
    "as_bool": lines("true | FALSE | t | f | yes | no | y | on | off | 1 | 0 | 2 | maybe"),
    "as_number": texts(
        *["0", " 7 ", "+5", "-0", "1.0", "1.5", "1e3", ".5", "5.", "", "1,5", "12 W", "NaN"],
        *["9223372036854775807", "9223372036854775808", "Infinity", "1e999"],
    ),
    "as_time": lines("""
        2026-03-01 | 20260301 | 2026-03-01 08:44 | 2026-03-01T08:44:05.678Z | 20260301T084405
        2026-03-01 23:30:00-05 | 2026-03-01 08:44:05 +0530 | 2026-03-01 08:44 UTC | 2026-02-30
        2026-03-29 02:30 | 2026-10-25 02:30 | 2025-09-07 | 2025-04-05 23:30 | 2026-3-1 8:04
        2026-03-01 24:00 | 2016-12-31 23:59:60 | 2026-03-01 08:44 Asia/Tokyo | March 1, 2026
        9999-12-31 | 1772354645 | soon
    """),
    "as_interval": lines("""
        5 | 1.5 | 1:30 | 1:30.5 | -1:30.5 | 1:30:15.25 | 100:00 | 1:60 | 5 min | 1.5 hours
        1.5 days | 1.5 weeks | 1.5 months | 1.5 years | 1.1 years | 1 day 02:00 | -1 day 02:00
        1 mon -1 day | 2 hours ago | 1-2 | 3 04:05:06 | P1Y2M3DT4H5M6S | PT1.5S | P1W | 1h30m
        1 decade | 300 ms | 1 day 1 day | 1 fortnight
    """),
    "as_json": lines('1.50 | 1e2 | "a" | a | [1, | {"a": 1, "a": 2} | {"b": 1, "aa": 2} | nul'),
    "as_bytes": texts("", "abc", "é", "\\x01ff", "\\x01 FF", "\\x1", "a\\\\b", "\\001", "a\\b"),
    "encoded": texts("", "00ff", "0", "ZG9vcg==", "ZG9v\ncg==", "ZG9vcg", "zz"),
    "precision": ["0", "1", "3"],
}

TYPES = ["bool", "int", "float", "text", "time", "date", "clock", "interval", "bytes", "json"]
NUMBERS = "(VALUES ({decimal}::FLOAT8), ({decimal}::FLOAT8), (0.25), (NULL)) AS t (x)"


def column(kind: str) -> str:
    return f"(VALUES ({{{kind}}}), ({{{kind}}}), ({{{kind}}})) AS t (x)"


def over(rows: str, *calls: str) -> list[str]:
    return [f"(SELECT {call} FROM {rows})" for call in calls]


def each(form: str, names: str) -> dict[str, list[str]]:
    return {name: [form.replace("NAME", name)] for name in names.split()}


def parsed(*pairs: str) -> list[str]:
    return [f"to_timestamp('{text}', '{how}')" for text, how in (p.split(" as ") for p in pairs)]


# The forms of each function, by its name in the manual. `{kind}` is each of `VALUES[kind]`.
# After ` <> ` comes PostgreSQL's spelling, where it has another, with `{0}` for the first value.
FORMS: dict[str, list[str]] = {
    "comparisons": [
        f"{{{kind}}} {how} {{{kind}}}" for kind in TYPES for how in ["=", "<", "IS DISTINCT FROM"]
    ]
    + ["{int} < {float}", "{date} <= {time}", "{n} BETWEEN {n} AND {n}", "{n} NOT IN ({n}, {n})"]
    + ["({bool} AND {bool}) OR NOT {bool}", "CASE {n} WHEN {n} THEN 1 ELSE 2 END"]
    + ["{json} = '10.0'", "{ints} < {ints}"],
    "casts": [f"CAST({{{kind}}} AS TEXT)" for kind in TYPES]
    + [f"CAST({{as_number}} AS {to})" for to in ["BIGINT", "FLOAT8"]]
    + [f"CAST({{as_time}} AS {to})" for to in ["TIMESTAMPTZ", "DATE"]]
    + [f"CAST({{json}} AS {to})" for to in ["BIGINT", "FLOAT8", "BOOLEAN"]]
    + ["CAST({as_bool} AS BOOLEAN)", "CAST({as_interval} AS INTERVAL)", "CAST({as_json} AS JSONB)"]
    + ["CAST({as_bytes} AS BYTEA)", "CAST({float} AS BIGINT)", "CAST({int} AS FLOAT8)"]
    + ["CAST({decimal} AS BIGINT)", "CAST({bool} AS INT)", "CAST({n} AS BOOLEAN)"]
    + ["CAST({time} AS TIME)", "CAST({clock} AS INTERVAL)", "CAST({interval} AS TIME)"]
    + ["CAST({clock} AS TIME({precision}))"]
    + ["CAST({time} AS DATE)", "CAST({date} AS TIMESTAMPTZ)", "CAST({text} AS VARCHAR(2))"]
    + ["CAST({time} AS TIMESTAMPTZ({precision}))", "CAST({interval} AS INTERVAL({precision}))"]
    + ["CAST({decimal} AS NUMERIC(9, {precision}))", "CAST({decimal} AS NUMERIC(3, 1))"]
    + ["INTERVAL '90' MINUTE", "INTERVAL '1.5' HOUR", "INTERVAL '1:30' MINUTE TO SECOND"],
    "+": [
        *["{int} + {int}", "{float} + {float}", "{time} + {interval}", "{interval} + {time}"],
        *["{interval} + {interval}", "{date} + {n}", "{n} + {date}", "{date} + {interval}"],
        *["{clock} + {interval}", "{interval} + {clock}", "{date} + {clock}"],
    ],
    "-": [
        *["{int} - {int}", "{float} - {float}", "{time} - {time}", "{time} - {interval}"],
        *["{interval} - {interval}", "{date} - {n}", "{date} - {date}", "{date} - {interval}"],
        *["{clock} - {clock}", "{clock} - {interval}"],
        *["-{int}", "-{float}", "-{interval}"],
    ],
    "*": ["{int} * {int}", "{float} * {float}", "{interval} * {n}", "{decimal} * {interval}"],
    "/": ["{int} / {int}", "{float} / {float}", "{interval} / {n}", "{interval} / {decimal}"],
    "%": ["{int} % {int}", "mod({decimal}, {decimal})"],
    "^": ["{float} ^ {float}"],
    **{
        name: [f"{name}({{{kind}}}, {{{kind}}})" for kind in ["n", "text", "interval", "json"]]
        for name in ["coalesce", "nullif", "greatest", "least"]
    },
    **each("NAME({n}, {part})", "num_nulls num_nonnulls"),
    **each(
        "NAME({float})",
        "sign ceil floor sqrt cbrt exp ln log10 degrees radians sin cos tan cot asin acos atan"
        " sinh cosh tanh asinh acosh atanh",
    ),
    "abs": ["abs({int})", "abs({float})"],
    "round": ["round({float})", "round({decimal}, {n})", "round({int}, {n})"],
    "trunc": ["trunc({float})", "trunc({decimal}, {n})", "trunc({int}, {n})"],
    "div": ["div({int}, {int})", "div({decimal}, {decimal})"],
    **each("NAME({int}, {int})", "gcd lcm"),
    "width_bucket": ["width_bucket({decimal}, {decimal}, {decimal}, {n})"],
    "log": ["log({float})", "log({decimal}, {decimal})"],
    "pi": ["pi()"],
    "atan2": ["atan2({float}, {float})"],
    "||": [
        *["{text} || {text}", "{text} || {int}", "{date} || {part}", "{json} || {json}"],
        *["{bytes} || {bytes}", "{ints} || {ints}", "{ints} || {item}"],
        "({strings})[1] || ({strings})[2]",
    ],
    "concat": ["concat({text}, {int}, {date})", "concat({bool})"],
    "concat_ws": ["concat_ws({part}, {text}, {n}, {part})"],
    "format": ["format({format}, {part}, {n})"],
    "length": ["length({text})", "length({bytes})"],
    "octet_length": ["octet_length({text})", "octet_length({bytes})"],
    **each("NAME({text})", "lower upper initcap reverse ascii"),
    "trim": ["trim({text})", "btrim({text}, {part})", "trim(BOTH {part} FROM {text})"],
    "ltrim": ["ltrim({text})", "ltrim({text}, {part})"],
    "rtrim": ["rtrim({text})", "rtrim({text}, {part})"],
    **each("NAME({text}, {n}, {part})", "lpad rpad"),
    **each("NAME({text}, {n})", "left right repeat"),
    "substring": [
        *["substring({text}, {n})", "substring({text} FROM {n} FOR {n})"],
        *["substring({text} FROM {regex})", "substring({bytes}, {n}, {n})"],
    ],
    "strpos": ["strpos({text}, {part})", "position({part} IN {text})"],
    "starts_with": ["starts_with({text}, {part})"],
    "split_part": ["split_part({text}, {part}, {n})"],
    **each("NAME({text}, {part}, {part})", "replace translate"),
    "chr": ["chr({n})", "chr(128512)", "chr(55296)", "chr(1114112)"],
    "LIKE": ["{text} LIKE {like}", "{text} LIKE {like} ESCAPE '!'"],
    "ILIKE": ["{text} ILIKE {like}"],
    **each("{text} NAME {regex}", "~ ~*"),
    **each("NAME({text}, {regex}, {flags})", "regexp_like regexp_match regexp_split_to_array"),
    "regexp_substr": [
        *["regexp_substr({text}, {regex})", "regexp_substr({text}, {regex}, {n})"],
        "regexp_substr({text}, {regex}, 1, {item}, '', {n})",
    ],
    "regexp_count": ["regexp_count({text}, {regex})", "regexp_count({text}, {regex}, {n})"],
    "regexp_instr": ["regexp_instr({text}, {regex})"],
    "regexp_replace": [
        "regexp_replace({text}, {regex}, {replacement})",
        "regexp_replace({text}, {regex}, {replacement}, 'g')",
    ],
    "date_part": [
        *["date_part({unit}, {time})", "date_part({field}, {time})", "extract(day FROM {date})"],
        *["date_part({unit}, {interval})", "date_part({field}, {interval})"],
        "date_part({field}, {date})",
    ],
    "date_trunc": [
        *["date_trunc({unit}, {time})", "date_trunc({unit}, {time}, {zone})"],
        *["date_trunc({unit}, {interval})", "date_trunc({unit}, {date})"],
    ],
    "date_bin": ["date_bin({interval}, {time}, {time})"],
    **each("NAME({time}) <> date_part('NAME', {0})", "year month day hour minute"),
    "date": ["date({time})"],
    "make_date": ["make_date({year}, {month}, {day})"],
    "make_time": ["make_time({hour}, {n}, {second}) <> make_time({0}, {1}, {2})::INTERVAL"],
    "make_timestamp": [
        "make_timestamptz({year}, {month}, {day}, {hour}, 30, 0)",
        "make_timestamptz(2026, 3, 29, {hour}, 59, {second}, {zone})",
    ],
    "make_interval": ["make_interval({n}, {n}, {n}, {n}, {n}, {n}, {second})"],
    "to_timestamp": [
        *["to_timestamp({float})", "to_timestamp({n})"],
        *parsed(
            "2026-03-01 08:05:00 as yyyy-MM-dd HH:mm:ss",
            "2026-03-01 08:05:09 as YYYY-MM-DD HH:MI:SS",
            "2026-03-01 12:05 as YYYY-MM-DD HH:MI",
            "2026-03-01 14:05 as YYYY-MM-DD HH:MI",
            "20260301 12:05 AM as YYYYMMDD HH12:MI PM",
            "20260301 1:05 p.m. as YYYYMMDD HH12:MI A.M.",
            "1/3/26 8:4 as DD/MM/YY HH24:MI",
            "1/3/69 as DD/MM/YY",
            "1/3/70 as DD/MM/YY",
            "2026/03/01 as YYYY-MM-DD",
            "2026-03-01 as YYYY-MM-DD HH24:MI",
            "2026-03-01 08:05 as YYYY-MM-DD",
            '2026-03-01T08:05:09.5 as YYYY-MM-DD"T"HH24:MI:SS.MS',
            "2026-03-01 08:05:09.000123 as YYYY-MM-DD HH24:MI:SS.US",
            "2026-03-01 08:05:09.25 as YYYY-MM-DD HH24:MI:SS.FF2",
            "2026-03-01 08:05 -03:30 as YYYY-MM-DD HH24:MI TZH:TZM",
            "2026-03-01 08:05 +09 as YYYY-MM-DD HH24:MI TZH",
            "2026-03-01 29045 as YYYY-MM-DD SSSS",
            "2026-10-25 02:30 as YYYY-MM-DD HH24:MI",
            "Sunday,  1st MARCH 2026 as Day, DDth Month YYYY",
            "2026 060 as YYYY DDD",
            "2026 53 5 as IYYY IW ID",
            "2026 09 as YYYY WW",
            "2026-07 as YYYY-MM",
            "08:05 as HH24:MI",
            "2026-02-30 as YYYY-MM-DD",
            "2026-03-01 25 as YYYY-MM-DD HH24",
        ),
    ],
    "to_date": ["to_date(to_char({date}, 'DD Mon YYYY'), 'DD Mon YYYY')"],
    "to_char": [
        *["to_char({time}, {picture})", "to_char({date}, {picture})"],
        *["to_char({interval}, {length})", "to_char({int}, {digits})"],
        *["to_char({decimal}, {digits})", "to_char(0, {digits})"],
    ],
    "timezone": [
        "to_char({time} AT TIME ZONE {zone}, 'YYYY-MM-DD HH24:MI')",
        "extract(hour FROM {time} AT TIME ZONE {zone})",
        "CAST({time} AT TIME ZONE {zone} AS DATE)",
        "date_trunc('day', {time} AT TIME ZONE 'Asia/Tokyo') AT TIME ZONE {zone}",
        "({time} AT TIME ZONE 'UTC') AT TIME ZONE {zone}",
        "TIMESTAMP '2026-07-01 08:00' AT TIME ZONE {zone}",
        "TIMESTAMP '2026-03-29 02:30' AT TIME ZONE {zone}",
    ],
    "age": ["age({time}, {time})"],
    "round_seconds": ["round_seconds({time}, {precision}) <> {0}::TIMESTAMPTZ({1})"],
    "justify_hours": ["justify_hours({interval})"],
    **{name: [f"{{json}} {name} {{key}}", f"{{json}} {name} {{n}}"] for name in ["->", "->>"]},
    **each("{json} NAME {keys}", "#> #>>"),
    **each("{json} NAME {json}", "@> <@"),
    "?": ["{json} ? {key}"],
    "json_extract_path": ["jsonb_extract_path({json}, {key}, {key})"],
    "json_extract_path_text": ["jsonb_extract_path_text({json}, {key})"],
    "json_path_query_array": ["jsonb_path_query_array({json}, {path})"],
    "json_path_query_first": ["jsonb_path_query_first({json}, {path})"],
    "json_path_exists": ["jsonb_path_exists({json}, {path})"],
    "json_typeof": ["jsonb_typeof({json})"],
    "to_json": [f"to_jsonb({{{kind}}})" for kind in TYPES],
    "json_serialize": ["json_serialize({json})::JSONB <> {0}"],
    "json_build_array": ["jsonb_build_array({int}, {text}, {bool}, {json})"],
    "json_build_object": ["jsonb_build_object({part}, {n}, {n}, {json})", "jsonb_build_object(1)"],
    "json_object": ["jsonb_object({strings})", "jsonb_object({strings}, {strings})"],
    "json_object_keys": [
        "jsonb_object_keys({json}) <> jsonb_path_query_array({0}, 'strict $.keyvalue().key')"
    ],
    "json_delete": ["jsonb_delete({json}, {key}::TEXT)"],
    "json_set": ["jsonb_set({json}, {keys}, '7', {bool})"],
    "json_strip_nulls": ["jsonb_strip_nulls({json})"],
    "[]": ["({ints})[{n}]", "({json})[{key}]", "({json})[{item}]"],
    "cardinality": [
        *["cardinality({ints})", "jsonb_array_length({json})"],
        "cardinality(ARRAY[ARRAY[1, 2], ARRAY[3, 4]])",
    ],
    "array_length": ["array_length({ints}, {n})", "array_length(ARRAY[ARRAY[1, 2]], {n})"],
    "array_position": ["array_position({ints}, {item})", "array_position({ints}, {item}, {n})"],
    **each("NAME({ints}, {item})", "array_positions array_append array_remove"),
    "array_prepend": ["array_prepend({item}, {ints})"],
    "array_cat": ["array_cat({ints}, {ints})", "array_cat({ints}, NULL)"],
    "array_replace": ["array_replace({ints}, {item}, {item})"],
    "array_slice": ["array_slice({ints}, {n}, {n}) <> ({0})[{1}:{2}]"],
    "array_reverse": [
        "array_reverse({ints}) <> "
        "(SELECT array_agg(x ORDER BY n DESC) FROM unnest({0}) WITH ORDINALITY t (x, n))"
    ],
    "array_sort": [
        "array_sort({ints}) <> (SELECT array_agg(x ORDER BY x) FROM unnest({0}) x)",
        "(array_sort(ARRAY[{time}, {time}]))[1]::TIMESTAMP <> least({0}, {1})",
        "date_part('epoch', (array_sort(ARRAY[{interval}, {interval}]))[1]::INTERVAL) <> "
        "date_part('epoch', least({0}, {1}))",
    ],
    "array_fill": ["array_fill({item}, {n}) <> array_fill({0}, ARRAY[{1}])"],
    "generate_series": [
        "generate_series({n}, {n}, {n}) <> CASE WHEN {0} + {1} + {2} IS NOT NULL "
        "THEN ARRAY(SELECT generate_series({0}, {1}, {2})) END"
    ],
    "array_to_string": [
        "array_to_string({strings}, {part})",
        "array_to_string({ints}, ',', {part})",
    ],
    "string_to_array": ["string_to_array({text}, {part})", "string_to_array({text}, ',', {part})"],
    **each("{int} NAME {int}", "& | #"),
    **each("{int} NAME {bit}", "<< >>"),
    "bitnot": ["bitnot({int}) <> ~{0}", "~{int}"],
    "bit_count": ["bit_count({bytes})", "bit_count({int}) <> bit_count({0}::BIT(64))"],
    **each("NAME({bytes}, {bit})", "get_bit get_byte"),
    "to_hex": ["to_hex({int})"],
    "to_bin": ["to_bin({int}) <> regexp_replace({0}::BIT(64)::TEXT, '^0+(?=.)', '')"],
    "encode": ["encode({bytes}, 'hex')", "encode({bytes}, 'base64')"],
    "decode": ["decode({encoded}, 'hex')", "decode({encoded}, 'base64')"],
    "convert_from": ["convert_from({bytes}, 'UTF8')", "convert_from({bytes}, 'LATIN1')"],
    "convert_to": ["convert_to({text}, 'UTF8')", "convert_to({text}, 'LATIN1')"],
    "md5": ["md5({text})", "md5({bytes})"],
    **each("NAME({bytes})", "sha256 sha384 sha512"),
    "count": over(column("item"), "count(x)", "count(DISTINCT x)", "count(*) FILTER (WHERE x > 1)"),
    **{
        name: [*over(NUMBERS, f"{name}(x)"), *(over(column(k), f"{name}(x)")[0] for k in kinds)]
        for name, kinds in {
            "sum": ["int", "interval"],
            "avg": ["int", "interval"],
            "min": ["text", "time", "date"],
            "max": ["text", "time", "date"],
            **dict.fromkeys(["stddev", "stddev_pop", "variance", "var_pop"], ("n",)),
        }.items()
    },
    "percentile": over(NUMBERS, "percentile_cont({fraction}) WITHIN GROUP (ORDER BY x)"),
    "percentile_disc": over(column("n"), "percentile_disc({fraction}) WITHIN GROUP (ORDER BY x)"),
    "mode": over(column("n"), "mode() WITHIN GROUP (ORDER BY x)"),
    "regr_slope": over(column("n"), "regr_slope(x * x, x)", "regr_slope(x, {n})"),
    "bool_and": over(column("bool"), "bool_and(x)"),
    "bool_or": over(column("bool"), "bool_or(x)"),
    "array_agg": over(column("item"), "array_agg(x ORDER BY x DESC)", "array_agg(DISTINCT x)"),
    "string_agg": over(column("part"), "string_agg(x, {part} ORDER BY x)"),
}


@dataclass(frozen=True)
class Call:
    function: str
    ours: str
    theirs: str


def calls(only_of: tuple[str, ...] = ()) -> Iterator[Call]:
    """Calls of every form, or of those that have a value of one of these kinds."""
    hole = re.compile(r"\{([a-z_]+)\}")
    for function, forms in FORMS.items():
        for form in forms:
            ours, _, theirs = form.partition(" <> ")
            kinds = hole.findall(ours)
            if only_of and not set(kinds) & set(only_of):
                continue
            for values in combinations([VALUES[kind] for kind in kinds], seed=form):
                text = hole.sub("{}", ours).format(*values)
                yield Call(function, text, theirs.format(*values) or text)


def combinations(choices: list[list[str]], seed: str) -> list[tuple[str, ...]]:
    if math.prod(map(len, choices)) <= CALLS_A_FORM:
        return list(itertools.product(*choices))
    pick = random.Random(seed).choice
    return sorted({tuple(map(pick, choices)) for _ in range(CALLS_A_FORM)})

//! eKuiper's functions that go by another name here.

/// Their names, and what to write instead.
pub const EQUIVALENTS: &[(&[&str], &str)] = &[
    (
        &["acc_avg", "acc_count", "acc_max", "acc_min", "acc_sum"],
        "SELECT sum(x) FROM s [UNBOUNDED]",
    ),
    (&["array_cardinality"], "cardinality(array_remove(a, NULL))"),
    (&["array_contains_any"], "array_overlap(a, b)"),
    (&["array_create"], "ARRAY[a, b]"),
    (&["array_last_position"], "array_positions(a, x) -> -1"),
    (&["array_map"], "SELECT array_agg(f(x)) FROM UNNEST(a) x"),
    (&["changed_col", "changed_cols", "had_changed"], "changed(x) OVER (PARTITION BY k)"),
    (&["collect"], "array_agg(x)"),
    (&["convert_tz"], "t AT TIME ZONE 'Asia/Tokyo'"),
    (&["cur_date"], "current_date"),
    (&["cur_time", "current_time"], "to_char(now(), 'HH24:MI:SS')"),
    (&["date_calc"], "t + INTERVAL '90 minutes'"),
    (&["date_diff"], "a - b"),
    (&["day_name"], "to_char(t, 'FMDay')"),
    (&["day_of_week"], "extract(dow FROM t) + 1"),
    (&["dec2hex"], "to_hex(n)"),
    (&["deduplicate"], "SELECT DISTINCT"),
    (&["element_at"], "a -> n"),
    (&["erase"], "json_delete(object, key)"),
    (&["format_time"], "to_char(t, 'YYYY-MM-DD HH24:MI:SS')"),
    (&["from_days"], "make_date(1970, 1, 1) + n * INTERVAL '1 day'"),
    (&["from_unix_time"], "to_timestamp(seconds)"),
    (&["hex2dec"], "from_hex(text)"),
    (&["indexof"], "strpos(text, part) - 1"),
    (&["isnull"], "x IS NULL"),
    (&["items"], "json_entries(object)"),
    (&["keys"], "json_object_keys(object)"),
    (&["kvpair_array_to_obj", "zip"], "json_object(entries)"),
    (&["last_value", "latest"], "last(x)"),
    (&["local_time", "local_timestamp", "event_time"], "now()"),
    (&["month_name"], "to_char(t, 'FMMonth')"),
    (&["numbytes"], "octet_length(text)"),
    (&["obj_to_kvpair_array"], "json_entries(object)"),
    (&["object"], "json_object(keys, values)"),
    (&["object_concat"], "a || b"),
    (&["object_construct"], "json_build_object(key, value)"),
    (&["object_pick"], "json_pick(object, key)"),
    (&["object_size"], "cardinality(json_object_keys(object))"),
    (&["parse_json"], "CAST(text AS JSON)"),
    (&["regexp_matches"], "regexp_like(text, pattern)"),
    (&["split_value"], "split_part(text, separator, n + 1)"),
    (&["stddevs"], "stddev_samp(x)"),
    (&["to_seconds"], "extract(epoch FROM t)"),
    (&["tstamp"], "extract(epoch FROM now()) * 1000"),
    (&["values"], "json_object_values(object)"),
    (&["var"], "var_pop(x)"),
    (&["vars"], "var_samp(x)"),
];

/// Its windows, which it writes as calls in `GROUP BY`.
const WINDOWS: &[(&[&str], &str)] = &[
    (&["countwindow"], "FROM s [ROWS 10 SLIDE 10]"),
    (&["hoppingwindow"], "FROM s [RANGE 10 SECONDS SLIDE 5 SECONDS]"),
    (&["sessionwindow"], "FROM s [SESSION 10 SECONDS]"),
    (&["slidingwindow"], "FROM s [RANGE 10 SECONDS]"),
    (&["tumblingwindow"], "FROM s [RANGE 10 SECONDS SLIDE 10 SECONDS]"),
];

/// What to write for the eKuiper function of that name.
pub fn equivalent(name: &str) -> Option<&'static str> {
    EQUIVALENTS
        .iter()
        .chain(WINDOWS)
        .find(|(names, _)| names.contains(&name))
        .map(|&(_, ours)| ours)
}

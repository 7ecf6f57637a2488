use serde_json::json;

use super::*;

/// Each row as text, for a table of these columns.
fn read(
    csv: &[u8],
    columns: &[(&str, Type)],
    hints: serde_json::Value,
) -> Result<Vec<String>, String> {
    let rows = values(csv, columns, serde_json::from_value(hints).unwrap(), &Zone::UTC);
    let text = |row: Vec<Value>| row.iter().map(Value::to_string).collect::<Vec<_>>().join(" / ");
    Ok(rows.map_err(|error| error.to_string())?.into_iter().map(text).collect())
}

fn values(
    csv: &[u8],
    columns: &[(&str, Type)],
    hints: Hints,
    zone: &Zone,
) -> Result<Vec<Vec<Value>>, LineError> {
    let columns: Vec<_> = columns.iter().map(|&(name, ty)| Column::new(name, ty)).collect();
    let (mut sheet, mut rows) = (Sheet::open(csv, &columns, hints, zone)?, Vec::new());
    while let Some(record) = sheet.record()? {
        rows.push(sheet.row(&record)?.into_iter().map(Option::unwrap_or_default).collect());
    }
    Ok(rows)
}

/// The times of a file of [`ROOMS`] that is read in `zone`.
fn times(csv: &str, zone: &str) -> Vec<String> {
    let rows = values(csv.as_bytes(), &ROOMS, Hints::default(), &Zone::get(zone).unwrap());
    rows.unwrap().iter().map(|row| row[0].to_string()).collect()
}

const ROOMS: [(&str, Type); 3] =
    [("at", Type::Timestamp), ("room_name", Type::Text), ("temp", Type::Float)];

#[test]
fn exports_of_one_sheet_read_alike() {
    let plain =
        "at,room_name,temp\n2025-03-04 21:15:00,\"café, 1\",21.5\n2025-03-14 00:05:00,,-1234.25";
    let expected = read(plain.as_bytes(), &ROOMS, json!({})).unwrap();
    assert_eq!(expected[0], "2025-03-04T21:15:00Z / café, 1 / 21.5");
    let utf16 =
        |mark: &str| format!("{mark}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let exports: [Vec<u8>; 9] = [
        utf16("\u{feff}"),
        utf16(""),
        format!("\u{feff}{}\r\n", plain.replace('\n', "\r\n")).into(),
        plain.replace('\n', "\r").into(),
        format!("Rooms, by hour\nExported on 03/04/2025,,\n,,\n{}", plain.replace('\n', "\n,,\n\n")).into(),
        b"sep=;\nTemp (\xb0C);Note;Room Name;AT;\n21,5;x;caf\xe9, 1;04.03.2025 21:15;\n-1.234,25;y;;14.03.25 0:05;".into(),
        "Date\tTime\troom-name\ttemp\n3/4/2025\t9:15 PM\tcafé, 1\t21.5\n3/14/2025\t12:05 am\t\t−1,234.25".into(),
        "at|room_name|temp\n04/03/2025 21:15|café, 1|21,5\nat|room_name|temp\n14/03/2025 00:05||-1 234,25".into(),
        "at;room_name;temp\nTuesday, March 4th, 2025 at 9:15 p.m.;café, 1;2.15E1\n14-Mar-25 00:05;;-1'234.25".into(),
    ];
    for csv in exports {
        assert_eq!(read(&csv, &ROOMS, json!({})), Ok(expected.clone()), "{}", excerpt(&csv));
    }
}

#[test]
fn times_have_many_spellings() {
    for spelling in [
        "2025/03/04 09:15:00",
        "2025.3.4 9.15",
        "2025-3-4 9:15:0",
        "4 Mar 2025 4:15 AM GMT-5",
        "4 Mar 2025, 09:15",
        "20250304 091500",
        "20250304091500",
        "2025-03-04T10:15:00+01:00",
        "2025-03-04 09:15:00,000 UTC",
        "Tue, 04 Mar 2025 09:15:00 GMT",
        "1741079700",
        "1741079700000",
    ] {
        let rows = read(format!("at\n\"{spelling}\"").as_bytes(), &ROOMS[..1], json!({}));
        assert_eq!(rows, Ok(vec!["2025-03-04T09:15:00Z".into()]), "{spelling}");
    }
}

#[test]
fn what_is_ambiguous_names_the_hint_that_settles_it() {
    for (csv, hint, value, start) in [
        ("at\n03/04/2025", "dates", "dmy", "2025-04-03T"),
        ("at\n03/04/2025", "dates", "mdy", "2025-03-04T"),
        ("at\n13/04/2025\n04/13/2025\n03/04/2025", "dates", "mdy", "2025-03-04T"),
        ("at\n45720.5", "dates", "days", "2025-03-04T12:00:00Z"),
        ("at\n45720", "dates", "seconds", "1970-01-01T12:42:00Z"),
        ("at\n20250304", "dates", "ymd", "2025-03-04T"),
        ("temp;x\n1.234;a", "decimal", "comma", "NULL / NULL / 1234"),
        ("temp;x\n1,234;a", "decimal", "comma", "NULL / NULL / 1.234"),
        ("room_name,temp\n7,hall,2", "unnamed", "first", "NULL / hall / 2"),
        ("room_name,temp\n7,hall,2\n8,yard,", "unnamed", "first", "NULL / yard / NULL"),
        ("room_name,temp\nhall,2,7", "unnamed", "last", "NULL / hall / 2"),
        ("temp\n21,5", "delimiter", "semicolon", "NULL / NULL / 21.5"),
    ] {
        let error = read(csv.as_bytes(), &ROOMS, json!({})).unwrap_err();
        assert!(error.contains(&format!("--{hint} {value}")), "{error}");
        let rows = read(csv.as_bytes(), &ROOMS, json!({ hint: value })).unwrap();
        assert!(rows.last().unwrap().starts_with(start), "{csv}: {rows:?}");
    }
}

#[test]
fn faults_name_their_line() {
    for (csv, start) in [
        ("", "line 1: there is no header"),
        ("a,b\n1,2", "line 1: no heading names a column; the columns are at, room_name, temp"),
        ("temp (°C),temp (°F)\n", "line 1: `temp (°C)` and `temp (°F)` both name column `temp`"),
        ("temp,TEMP\n1,1\n1,\n1,2", "line 4: column `temp`: the heading `temp` is there twice"),
        ("at\n12-Mar-22 4:00 PM CST", "line 2: column `at`: `CST` is not a time of UTC"),
        ("at (EDT)\n2025-03-04", "line 2: column `at`: `EDT` is not a time of UTC"),
        ("at\n4 Mar 2025 9:15 +99", "line 2: column `at`: "),
        ("room_name,tmep\n", "line 1: there is no column `tmep`; did you mean `temp`?"),
        ("temp\r\n1\r\n\r\nx\r\n", "line 4: column `temp`: "),
        ("temp;at\n1,23,4;", "line 2: column `temp`: "),
        ("at\n31/02/2025", "line 2: column `at`: "),
        ("at\n2025-03-04 13:00 pm", "line 2: column `at`: "),
        ("room_name,temp\n\"a\nb\",1\n\"c\nd\",x", "line 4: column `temp`: "),
        ("temp,room_name\n1,\"a\n2,b\n", "line 2: a quote is never closed"),
    ] {
        let error = read(csv.as_bytes(), &ROOMS, json!({})).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn text_that_was_guarded_from_a_spreadsheet_reads_back() {
    let rows = read(b"room_name,temp\n'=1+1,N/A\nn/a,-\n'tis,", &ROOMS[1..], json!({}));
    assert_eq!(rows.unwrap(), ["=1+1 / NULL", "n/a / NULL", "'tis / NULL"]);
}

#[test]
fn what_transom_writes_reads_back_unchanged() {
    let texts =
        ["", " a", "a ", " ", "=1", "'=1", " -1", "＝1", "=\"007\"", "a\r\nb\r", "\"", "n/a"];
    let mut rows: Vec<_> = texts.map(|text| vec![Value::from(text), Value::Null]).into();
    rows.push(vec![Value::Null, Value::parse("-5 minutes", Type::Interval, &Zone::UTC).unwrap()]);
    let line = |row: &Vec<Value>| format!("{},{}\n", row[0].to_csv_cell(), row[1].to_csv_cell());
    let csv = format!("note,wait\n{}", rows.iter().map(line).collect::<String>());
    let columns = [("note", Type::Text), ("wait", Type::Interval)];
    assert_eq!(values(csv.as_bytes(), &columns, Hints::default(), &Zone::UTC), Ok(rows));
}

#[test]
fn a_length_of_time_takes_its_unit_from_its_heading() {
    let wait = |csv: &str| read(csv.as_bytes(), &[("wait", Type::Interval)], json!({}));
    for csv in ["Wait (minutes)\n90", "wait [h]\n1.5", "wait\n90 min", "Wait (h)\n1:30"] {
        assert_eq!(wait(csv), Ok(vec!["01:30:00".to_owned()]), "{csv}");
    }
    assert!(wait("wait\n90").unwrap_err().contains("`90` has no unit"));
}

#[test]
fn json_that_transom_writes_reads_back_unchanged() {
    let documents = json!(["ok", "123", "NA", "", " a", "=1", -5, true, null, {"a": [1, "b"]}]);
    let rows = documents.as_array().unwrap().iter().map(|it| vec![Value::from(it.clone())]);
    let rows: Vec<_> = rows.collect();
    let csv = rows.iter().fold("j\n".to_owned(), |csv, row| csv + &row[0].to_csv_cell() + "\n");
    let read = values(csv.as_bytes(), &[("j", Type::Json)], Hints::default(), &Zone::UTC);
    assert_eq!(read, Ok(rows));
}

#[test]
fn quotes_mean_nothing_in_a_file_that_quotes_everything() {
    let csv = b"\"room_name\",\"temp\"\n\"\",\"1\"\n\"\",\"\"\n\" hall \",\"\"";
    assert_eq!(read(csv, &ROOMS[1..], json!({})).unwrap(), ["NULL / 1", "hall / NULL"]);
}

#[test]
fn exports_have_their_own_ways_to_write_values() {
    let csv = b"room_name,temp\n=\"007\",unavailable\n\"=\"\"0\"\"\",=\"1.5\"\nunknown,unknown";
    let rows = read(csv, &ROOMS[1..], json!({}));
    assert_eq!(rows.unwrap(), ["007 / NULL", "0 / 1.5", "unknown / NULL"]);
}

#[test]
fn a_heading_may_hold_commas_or_be_there_twice() {
    let columns = [("temp_f", Type::Float), ("rh", Type::Float), ("rh_2", Type::Float)];
    let csv = "\"Plot Title: Office\"\n#,\"Temp, °F (S/N: 1, 2)\",RH (%),RH (%)\n1,70.5,40,41";
    assert_eq!(read(csv.as_bytes(), &columns, json!({})).unwrap(), ["70.5 / 40 / 41"]);
    let csv = "\"Temp, °F\",\"Room name, short\",Room name\n70.5,h,hall";
    assert_eq!(read(csv.as_bytes(), &ROOMS[1..], json!({})).unwrap(), ["hall / 70.5"]);
}

#[test]
fn a_zone_may_be_named_by_a_heading_or_by_letters_after_the_time() {
    for (heading, time) in [
        ("at", "20-Jul-26 4:00:00 PM CDT"),
        ("at", "20-Jul-26 3:00:00 PM CST"),
        ("at (CST/CDT)", "2026-07-20 16:00"),
        ("At (UTC)", "2026-07-20 21:00"),
        ("at_utc", "2026-07-20T21:00"),
        ("\"at, GMT+03:00\"", "07/20/26 24:00"),
        ("at [Europe/Paris]", "2026-07-20 23:00"),
        ("at (UTC)", "2026-07-20 22:00+01"),
    ] {
        let read = times(&format!("{heading},temp\n{time},1"), "America/Chicago");
        assert_eq!(read, ["2026-07-20T21:00:00Z"], "{heading}: {time}");
    }
}

#[test]
fn the_repeated_hour_is_read_as_two_in_whatever_order_the_rows_are() {
    let zone = Zone::get("Europe/Brussels").unwrap();
    let start = Timestamp::parse("2023-10-28T22:00:00Z", &zone).unwrap();
    for (minutes, rooms) in [(15, &["a"][..]), (60, &["a"]), (15, &["a", "b"]), (60, &["a", "b"])] {
        let instants = (0..300 / minutes).map(|n| start.nanos() + n * minutes * 60_000_000_000);
        let rows = instants.map(Timestamp::from_nanos).flat_map(|at| {
            let local = zone.to_datetime(at.into());
            rooms.iter().map(move |room| (at, local, *room))
        });
        let mut orders = [(); 5].map(|()| rows.clone().collect::<Vec<_>>());
        orders[1].reverse();
        orders[2].sort_by_key(|(_, local, _)| *local);
        orders[3].sort_by_key(|(_, local, room)| (*local, *room));
        orders[4].sort_by_key(|(.., room)| *room);
        for rows in orders {
            let lines = rows.iter().map(|(_, local, room)| format!("{local},{room}\n"));
            let csv = format!("at,room_name\n{}", lines.collect::<String>());
            let expected: Vec<_> = rows.iter().map(|(at, ..)| at.to_string()).collect();
            assert_eq!(times(&csv, "Europe/Brussels"), expected, "{csv}");
        }
    }
}

#[test]
fn meters_are_told_apart_in_the_repeated_hour_by_number_as_by_name() {
    let (at, value) = (("at", Type::Timestamp), ("value", Type::Float));
    let rows = [(0, 1), (0, 2), (1, 1), (1, 1), (1, 2), (1, 2)];
    let lines = rows.map(|(hour, meter)| format!("2025-11-02 0{hour}:00,{meter},0\n"));
    let (csv, zone) = (format!("at,meter,value\n{}", lines.concat()), Zone::get("America/Chicago"));
    let expected = [5, 5, 6, 7, 6, 7].map(|hour| format!("2025-11-02T0{hour}:00:00Z"));
    for columns in [[at, ("meter", Type::Integer), value], [at, value, ("meter", Type::Text)]] {
        let read = values(csv.as_bytes(), &columns, Hints::default(), zone.as_ref().unwrap());
        assert_eq!(
            read.unwrap().iter().map(|row| row[0].to_string()).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_time_of_day_is_read_as_spreadsheets_save_it() {
    let cell = |text: &str, hints| {
        read(format!("room;opens\nlab;{text}").as_bytes(), &[("opens", Type::Time)], hints)
    };
    let spellings = ["18:00", "6:00:00 PM", "18.00", "18h", "0,750000", "12/30/1899 6:00 PM"];
    for text in spellings {
        assert_eq!(cell(text, json!({})).unwrap(), ["18:00:00"], "{text}");
    }
    assert!(cell("0.25", json!({})).unwrap_err().contains("--dates days"));
    assert_eq!(cell("0.25", json!({"dates": "days"})).unwrap(), ["06:00:00"]);
    assert!(cell("18", json!({})).unwrap_err().contains("is not a TIME"));
}

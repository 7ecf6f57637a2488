use serde_json::json;

use super::*;

/// Each row as text, for a table of these columns.
fn read(
    csv: &[u8],
    columns: &[(&str, Type)],
    hints: serde_json::Value,
) -> Result<Vec<String>, String> {
    let columns: Vec<_> = columns.iter().map(|&(name, ty)| Column::new(name, ty)).collect();
    let rows = || {
        let mut sheet =
            Sheet::open(csv, &columns, serde_json::from_value(hints).unwrap(), &Zone::UTC)?;
        let mut rows = Vec::new();
        while let Some(record) = sheet.record()? {
            let row =
                sheet.row(&record)?.into_iter().map(|value| value.unwrap_or_default().to_string());
            rows.push(row.collect::<Vec<_>>().join(" / "));
        }
        Ok(rows)
    };
    rows().map_err(|error: LineError| error.to_string())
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
        ("temp,TEMP\n", "line 1: column `temp` is given twice"),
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

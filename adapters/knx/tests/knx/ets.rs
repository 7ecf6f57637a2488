use transom_knx::Export;

const CSV: &str = include_str!("export.csv");
const RULES: &str = include_str!("export.sql");

fn rules(text: &str) -> Result<String, String> {
    let export = text.parse::<Export>().map_err(|why| why.to_string())?;
    Ok(export.rules(Some(&"knx://127.0.0.1".parse().unwrap())))
}

/// The sample's rows, each with the levels of its address.
fn rows() -> Vec<(Vec<String>, Vec<String>)> {
    let mut reader = csv::ReaderBuilder::new().delimiter(b';').from_reader(CSV.as_bytes());
    let row = |record: csv::StringRecord| {
        let levels = record[1].split('/').filter(|it| *it != "-").map(String::from).collect();
        (record.iter().map(String::from).collect(), levels)
    };
    reader.records().map(Result::unwrap).map(row).collect()
}

/// The sample as ETS writes it with these choices.
fn layout(splits_names: bool, splits_addresses: bool, separator: u8, has_heading: bool) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    let choose = |is_split, split: &[&str], whole: &str| match is_split {
        true => split.iter().map(|it| it.to_string()).collect(),
        false => vec![whole.to_owned()],
    };
    if has_heading {
        let levels = ["Main", "Middle", "Sub"];
        let rest = ["Central", "Unfiltered", "Description", "DatapointType", "Security"];
        let names = choose(splits_names, &levels, "Group name");
        let parts = [names, choose(splits_addresses, &levels, "Address"), choose(true, &rest, "")];
        writer.write_record(parts.concat()).unwrap();
    }
    for (row, levels) in rows() {
        let names = [1, 2, 3].map(|depth| if depth == levels.len() { &row[0] } else { " " });
        let levels = [0, 1, 2].map(|at| levels.get(at).map_or("", String::as_str));
        let names = choose(splits_names, &names, &row[0]);
        let parts = [names, choose(splits_addresses, &levels, &row[1]), row[2..].to_vec()];
        writer.write_record(parts.concat()).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

#[test]
fn every_layout_of_csv_gives_the_same_rules() {
    assert_eq!(rules(CSV).unwrap(), RULES);
    for choices in 0..8 {
        for separator in *b",;\t" {
            let text = layout(choices & 1 > 0, choices & 2 > 0, separator, choices & 4 > 0);
            assert_eq!(rules(&text).as_deref(), Ok(RULES), "{text}");
        }
    }
}

#[test]
fn so_does_a_file_that_went_through_a_spreadsheet() {
    let heading = CSV.lines().next().unwrap();
    let text = format!("\u{feff}sep=;\nGroup addresses;;\n\n{CSV};;;;\n{heading}\nEnd of list\n");
    for line_end in ["\n", "\r\n", "\r"] {
        assert_eq!(rules(&text.replace('\n', line_end)).as_deref(), Ok(RULES));
    }
}

#[test]
fn and_so_does_xml() {
    let (mut xml, mut open) = (String::new(), 0);
    for (row, levels) in rows() {
        let name = row[0].replace('"', "&quot;");
        if levels.len() < 3 {
            xml += &"</GroupRange>".repeat(open + 1 - levels.len());
            xml += &format!("<GroupRange Name=\"{name}\">\n");
            open = levels.len();
        } else {
            let [address, types, security] = [&row[1], &row[5], &row[6]];
            xml += &format!(
                "<GroupAddress Name=\"{name}\" Address=\"{address}\" DPTs=\"{types}\" Security=\"{security}\" />\n"
            );
        }
    }
    let xml = format!(
        "<?xml version=\"1.0\"?>\n<GroupAddress-Export xmlns=\"http://knx.org/xml/ga-export/01\">\
         {xml}</GroupRange></GroupRange></GroupAddress-Export>"
    );
    assert_eq!(rules(&xml).as_deref(), Ok(RULES));
}

#[test]
fn addresses_may_have_two_levels_or_one() {
    for text in [
        "Climate,17/-,,,,\nHall,17/515,,,,DPST-9-1",
        "Main,Sub,Main,Sub,DatapointType\nClimate,,17,,\n,Hall,17,515,DPST-9-1",
        "Group name,Main,Middle,Sub,DatapointType\nClimate,17,,,\nHall,17,,515,DPST-9-1",
        "Climate,17,,,,,,\nHall,17,,515,,,,DPST-9-1",
        "Climate,17,,,,,,\nHall,17,515,,,,,DPST-9-1",
        "Group name,Address,DatapointType\nHall,35331,DPST-9-1",
    ] {
        assert!(rules(text).unwrap().contains("\n    17/2/3 9.001 Hall\n"), "{text}");
    }
}

#[test]
fn names_and_types_are_read_as_installers_mean_them() {
    let untyped: String = (0..250).map(|n| format!("Spare,9/0/{n},,,,\n")).collect();
    for (text, wanted) in [
        ("Rm 101,1/0/1,,,,DPST-1-1\nRm 101 RM,1/0/2,,,,DPST-1-1", "1/0/1 1.001 state 1/0/2"),
        ("Hall ein,1/0/1,,,,DPST-1-1\nHall Schaltstatus,1/0/2,,,,DPST-1-1", "1.001 state 1/0/2"),
        ("Schalten und Status,1/0/-,,,,\nFlur,1/0/1,,,,DPST-1-1", "state.at = '1/0/1 1.001'"),
        ("Blind,1/0/1,,,,\"DPT-1,DPST-1-8\"", "down.at = '1/0/1 1.008'"),
        ("Heat,,,1,,,,,,\n,,101,1,0,1,,,,DPST-9-1", "1/0/1 9.001 101"),
        (&format!("{untyped}Hall,1/0/1,,,,DPST-9-1"), "1/0/1 9.001 Hall"),
    ] {
        let rules = rules(text).unwrap();
        assert!(rules.contains(wanted), "{rules}");
    }
}

#[test]
fn a_name_stays_text() {
    let text =
        "Group name,Address,DatapointType\n\"a\nDROP TABLE t;\",1/1/1,\n\"b\n1/1/3 9\",1/1/2,9";
    let rules = rules(text).unwrap();
    assert!(rules.contains("\n-- Left out: 1/1/1 a DROP TABLE t;: it has no type\n"), "{rules}");
    assert!(rules.contains("\n    1/1/2 9 b 1/1/3 9\n"), "{rules}");
}

#[test]
fn what_cannot_be_read_is_named() {
    for (text, words) in [
        (CSV.replace("1/2/3", "01.02.2003"), "line 9: `01.02.2003` is not a group address"),
        (CSV.replace("1/2/3", "1/2/2003"), "a spreadsheet may have made a date of it"),
        (CSV.replace("1/2/3", "1/2/2"), "1/2/2 is there twice, with two types"),
        ("<a>\n<GroupAddress Address='x'/></a>".into(), "line 2: `x` is not a group address"),
        ("<a><b></a>".into(), "the XML is malformed"),
        ("<a>".repeat(100_000), "nested more than"),
        ("DPST-1-1,1/1/1,Lamp".into(), "found no group address"),
        ("Dear installer,".into(), "found no group address"),
    ] {
        let refusal = rules(&text).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

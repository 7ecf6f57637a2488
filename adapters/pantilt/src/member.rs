//! The functions that a camera offers, and whether an interface asks for them rightly.

use transom_sdk::{Function, OptionError, Type, nearest};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Member {
    CheckCoverage,
    CheckCost,
    TakePhoto,
    Position,
    Shoot,
}

const MEMBERS: [(&str, Member, &str); 5] = [
    (
        "checkCoverage",
        Member::CheckCoverage,
        "FUNCTION checkCoverage(place TEXT) : (covers BOOLEAN)",
    ),
    ("checkCost", Member::CheckCost, "FUNCTION checkCost(place TEXT) : (seconds FLOAT)"),
    ("takePhoto", Member::TakePhoto, "ACTION takePhoto(place TEXT) : (photo BLOB)"),
    ("position", Member::Position, "FUNCTION position() : (pan FLOAT, tilt FLOAT, zoom FLOAT)"),
    ("shoot", Member::Shoot, "ACTION shoot(pan FLOAT, tilt FLOAT, zoom FLOAT) : (photo BLOB)"),
];

impl Member {
    /// Which member `function` is. Its parameters count by position, under any names.
    pub fn of(function: &Function) -> Result<Self, OptionError> {
        let name = &function.name;
        let known = MEMBERS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
        let Some(&(_, member, form)) = known else {
            let names = MEMBERS.map(|(name, ..)| name);
            return Err(OptionError::new(match nearest(name, names) {
                Some(near) => format!("a camera has no `{name}`; did you mean `{near}`?"),
                None => format!("a camera has no `{name}`, only {}", names.join(", ")),
            }));
        };
        let wrong = || OptionError::new(format!("declare `{name}` as {form}"));
        member.fits(function).then_some(member).ok_or_else(wrong)
    }

    fn fits(self, function: &Function) -> bool {
        use Type::{Blob, Boolean, Float, Text};
        let [inputs, outputs] = [&function.inputs, &function.outputs]
            .map(|fields| fields.iter().map(|field| field.ty).collect::<Vec<_>>());
        // As a function, a move would be cached, shared and repeated.
        matches!(
            (self, &inputs[..], &outputs[..], function.is_action),
            (Self::CheckCoverage, [Text], [Boolean], _)
                | (Self::CheckCost, [Text], [Float], _)
                | (Self::TakePhoto, [Text], [Blob], true)
                | (Self::TakePhoto, [], [Blob], _)
                | (Self::Position, [], [Float, Float] | [Float, Float, Float], _)
                | (Self::Shoot, [Float, Float] | [Float, Float, Float], [Blob], true)
        )
    }
}

#[cfg(test)]
mod tests {
    use transom_sdk::testing::action;

    use super::*;

    #[test]
    fn a_wrong_declaration_is_shown_the_right_one() {
        let why = |function| Member::of(&function).unwrap_err().to_string();
        let mut photo = action("takephoto", &[("x", Type::Text)], &[("y", Type::Blob)]);
        assert_eq!(Member::of(&photo), Ok(Member::TakePhoto));
        photo.is_action = false;
        assert_eq!(
            why(photo),
            "declare `takephoto` as ACTION takePhoto(place TEXT) : (photo BLOB)"
        );
        assert_eq!(why(action("shot", &[], &[])), "a camera has no `shot`; did you mean `shoot`?");
    }
}

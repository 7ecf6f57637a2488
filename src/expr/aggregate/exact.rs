//! Sums and products of floats, with no rounding until the end.

use transom_sdk::Value;

const DIGIT_BITS: i32 = 32;
const BASE: f64 = (1_u64 << DIGIT_BITS) as f64;

/// A number of any size and precision: the sum of `digits[i] × 2^(32 × (lowest + i))`.
///
/// Digits are signed, so a change of sign carries no further than any other. Zeros at either end
/// are dropped, so a sum of everyday readings takes three or four digits, and no sum more than 70.
#[derive(Debug, Clone, Default)]
pub struct Exact {
    lowest: i32,
    digits: Vec<i32>,
}

impl Exact {
    /// Adds `x × times`.
    pub fn add(&mut self, x: f64, times: i64) {
        let (mantissa, exponent) = decompose(x);
        let place = exponent.div_euclid(DIGIT_BITS);
        let scaled = i128::from(mantissa) << exponent.rem_euclid(DIGIT_BITS);
        // In two halves, since the whole product could pass 128 bits.
        let (times, low) = (i128::from(times), i128::from(times as i32));
        self.add_at(place, scaled * low);
        if times != low {
            self.add_at(place + 1, scaled * ((times - low) >> DIGIT_BITS));
        }
        self.trim();
    }

    /// Adds `a × b`.
    pub fn add_product(&mut self, a: &Self, b: &Self) {
        for (a_place, a_digit) in (a.lowest..).zip(&a.digits) {
            for (b_place, b_digit) in (b.lowest..).zip(&b.digits) {
                self.add_at(a_place + b_place, i128::from(*a_digit) * i128::from(*b_digit));
            }
        }
        self.trim();
    }

    /// `x × times`.
    pub fn multiple(x: f64, times: i64) -> Self {
        let mut product = Self::default();
        product.add(x, times);
        product
    }

    /// Its lowest place, and then its digits.
    pub fn to_digits(&self) -> impl Iterator<Item = i32> {
        [self.lowest].into_iter().chain(self.digits.iter().copied())
    }

    /// The reverse, unless no sum of floats has such places.
    pub fn from_digits(digits: &[i32]) -> Option<Self> {
        let (&lowest, digits) = digits.split_first()?;
        let is_possible = (-40..40).contains(&lowest) && digits.len() <= 80;
        is_possible.then(|| Self { lowest, digits: digits.to_vec() })
    }

    /// The float nearest to the quotient, which is infinite if it is too large.
    /// The divisor is from 1 to 2^94.
    pub fn divided_by(&self, divisor: i128) -> f64 {
        let Some(sign) = self.digits.last().map(|top| i128::from(top.signum())) else { return 0.0 };
        let mut digits = self.digits.iter().rev().map(|&digit| i128::from(digit) * sign);
        let mut place = self.lowest + self.digits.len() as i32;
        let (mut quotient, mut remainder) = (0_i128, 0_i128);
        while quotient < 1 << 64 {
            let dividend = (remainder << DIGIT_BITS) + digits.next().unwrap_or(0);
            quotient = (quotient << DIGIT_BITS) + dividend.div_euclid(divisor);
            remainder = dividend.rem_euclid(divisor);
            place -= 1;
        }
        // One more bit says which way the rest leans, so that it is not rounded as a tie.
        let rest = [remainder].into_iter().chain(digits).find(|&part| part != 0).unwrap_or(0);
        let rounded = (sign * (2 * quotient + rest.signum())) as f64 / 2.0;
        let scale = if place < 0 { BASE.recip() } else { BASE };
        (0..place.abs()).fold(rounded, |x, _| x * scale)
    }

    fn add_at(&mut self, place: i32, mut carry: i128) {
        if carry == 0 {
            return;
        }
        if self.digits.is_empty() {
            self.lowest = place;
        } else if place < self.lowest {
            self.digits.splice(..0, (place..self.lowest).map(|_| 0));
            self.lowest = place;
        }
        let mut index = (place - self.lowest) as usize;
        while carry != 0 {
            if index >= self.digits.len() {
                self.digits.resize(index + 1, 0);
            }
            let sum = carry + i128::from(self.digits[index]);
            self.digits[index] = sum as i32;
            carry = (sum - i128::from(sum as i32)) >> DIGIT_BITS;
            index += 1;
        }
    }

    fn trim(&mut self) {
        while self.digits.pop_if(|top| *top == 0).is_some() {}
        let zeros = self.digits.iter().take_while(|&&digit| digit == 0).count();
        if zeros > 0 {
            self.digits.drain(..zeros);
        }
        self.lowest = if self.digits.is_empty() { 0 } else { self.lowest + zeros as i32 };
    }

    /// As it is stored: an array of its lowest place and its digits.
    pub fn save(&self) -> Value {
        self.to_digits().collect::<serde_json::Value>().into()
    }

    pub fn restore(saved: &Value) -> Option<Self> {
        let Value::Json(array) = saved else { return None };
        let mut digits = array.as_array()?.iter().map(|digit| i32::try_from(digit.as_i64()?).ok());
        Some(Self { lowest: digits.next()??, digits: digits.collect::<Option<_>>()? })
    }
}

impl From<i128> for Exact {
    /// The number is less than 2^126 in size.
    fn from(integer: i128) -> Self {
        let mut exact = Self::default();
        exact.add_at(0, integer);
        exact
    }
}

/// The `m` and `e` for which a finite `x` is `m × 2^e`.
fn decompose(x: f64) -> (i64, i32) {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    const SMALLEST_EXPONENT: i32 = -1074;
    let bits = x.abs().to_bits() as i64;
    let (mantissa, exponent) = match bits >> FRACTION_BITS {
        0 => (bits, 0),
        biased => (bits - ((biased - 1) << FRACTION_BITS), biased as i32 - 1),
    };
    (if x < 0.0 { -mantissa } else { mantissa }, exponent + SMALLEST_EXPONENT)
}

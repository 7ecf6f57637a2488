//! Serial cameras and sensors for Transom.

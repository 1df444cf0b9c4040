//! Thread roles, transforms, pools and findings.

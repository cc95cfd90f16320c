# Doxygen checks the names outside classes only if their file and their namespace have a comment.
# The comment that a header starts with becomes the file's, and its examples blocks of code.
1,/^#/s|^//   |//      |
1,/^#/s|^//|//!|
1s|^//!|//! \\file\n//!|
1s|^/\*|/** \\file\n *|
s|^namespace \([a-z:]*\) {|/** \\brief */ &|

#pragma once

// The second line of an extended XYZ frame, which holds `key=value` pairs.

#include <map>
#include <string>
#include <vector>

/// Returns the pairs of a comment line, with each key in lower case.
///
/// A value loses its quotes and keeps its brackets. A key without a value gets an empty one. A key
/// that is repeated appears once for each time. Throws `std::invalid_argument` if a quote or a
/// bracket is not closed, since the keys after it would be lost.
std::multimap<std::string, std::string> parse_comment_line(const std::string& line);

/// Splits `text` at each run of the characters in `separators`.
std::vector<std::string> split(const std::string& text, const char* separators);

/// Returns `text` with its ASCII letters in lower case.
std::string lower_case(std::string text);

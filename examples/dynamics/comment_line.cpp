#include "comment_line.hpp"

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <string_view>

namespace {

// Each of these functions removes what it reads from the front of `rest`.

void skip_spaces(std::string_view& rest) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t"), rest.size()));
}

std::string take_until(std::string_view& rest, const char* stops) {
    std::string word(rest.substr(0, rest.find_first_of(stops)));
    rest.remove_prefix(word.size());
    return word;
}

/// Reads a string between two equal quotes, in which a backslash escapes the next character.
std::string take_quoted(std::string_view& rest) {
    std::string text;
    for (std::size_t i = 1; i < rest.size(); ++i) {
        if (rest[i] == rest.front()) {
            rest.remove_prefix(i + 1);
            return text;
        }
        if (rest[i] == '\\' && i + 1 < rest.size()) {
            ++i;
        }
        text += rest[i];
    }
    throw std::invalid_argument("a closing quote");
}

/// Reads a value without quotes. The value ends at the first space outside all brackets.
std::string take_unquoted(std::string_view& rest) {
    std::string text;
    int depth = 0;
    for (const char c : rest) {
        if (depth <= 0 && std::isspace(static_cast<unsigned char>(c)) != 0) {
            break;
        }
        depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
        text += c;
    }
    if (depth > 0) {
        throw std::invalid_argument("a closing bracket");
    }
    // In `note=a,pbc=[T,T,F]`, the second pair would pass for part of the first value.
    for (const char* key : {"lattice=", "pbc=", "properties="}) {
        if (lower_case(text).find(key) != std::string::npos) {
            throw std::invalid_argument("spaces between the pairs in '" + text + "'");
        }
    }
    rest.remove_prefix(text.size());
    return text;
}

bool starts_with_key(std::string_view rest) {
    take_until(rest, " \t=\"'[{");
    skip_spaces(rest);
    return rest.starts_with('=');
}

/// Reads what follows an equals sign. In `config_type= Lattice=...`, the first value is empty.
std::string take_value(std::string_view& rest) {
    const std::size_t before = rest.size();
    skip_spaces(rest);
    if (rest.size() < before && starts_with_key(rest)) {
        return "";
    }
    if (!rest.starts_with('"') && !rest.starts_with('\'')) {
        return take_unquoted(rest);
    }
    std::string value = take_quoted(rest);
    if (!take_until(rest, " \t").empty()) {
        throw std::invalid_argument("a space after the quoted value '" + value + "'");
    }
    return value;
}

} // namespace

std::multimap<std::string, std::string> parse_comment_line(const std::string& line) {
    std::multimap<std::string, std::string> pairs;
    std::string_view rest = line;
    for (skip_spaces(rest); !rest.empty(); skip_spaces(rest)) {
        const std::string key =
            rest.starts_with('"') ? take_quoted(rest) : take_until(rest, " \t=");
        skip_spaces(rest);
        std::string value;
        if (rest.starts_with('=')) {
            rest.remove_prefix(1);
            value = take_value(rest);
        }
        // Stray punctuation, as in `pbc:` or `,pbc`, must not hide a key.
        const std::vector<std::string> words = split(lower_case(key), ":,;'");
        pairs.emplace(words.empty() ? "" : words.front(), value);
    }
    return pairs;
}

std::vector<std::string> split(const std::string& text, const char* separators) {
    std::vector<std::string> words;
    std::size_t start = text.find_first_not_of(separators);
    while (start != std::string::npos) {
        const std::size_t end = text.find_first_of(separators, start);
        words.push_back(text.substr(start, end - start));
        start = text.find_first_not_of(separators, end);
    }
    return words;
}

std::string lower_case(std::string text) {
    for (char& c : text) {
        c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    }
    return text;
}

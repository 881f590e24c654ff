#pragma once

/// Marks what libkeyreduce exports. Everything else in it is hidden.
#define KEYREDUCE_API __attribute__((visibility("default")))

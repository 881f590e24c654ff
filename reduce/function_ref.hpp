#pragma once

#include "reduce/portability.hpp"

namespace keyreduce::detail {

template <class Signature> class FunctionRef;

/// A reference to a callable. Use it only for parameters, since it must not outlive the callable.
template <class Result, class... Args> class FunctionRef<Result(Args...)> {
public:
    template <class Callable>
    // NOLINTNEXTLINE(misc-explicit-constructor): callers pass lambdas
    KEYREDUCE_INLINE FunctionRef(const Callable& callable)
        : callable_(&callable), call_([](const void* target, Args... args) -> Result {
              return (*static_cast<const Callable*>(target))(args...);
          }) {}

    KEYREDUCE_INLINE Result operator()(Args... args) const { return call_(callable_, args...); }

private:
    const void* callable_;
    Result (*call_)(const void*, Args...);
};

} // namespace keyreduce::detail

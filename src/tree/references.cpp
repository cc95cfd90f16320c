#include "tree/references.hpp"

namespace statedict::detail {

Value shallow_copy(const Value& value) {
  return std::visit(
      [&]<class T>(const T& data) -> Value {
        if constexpr (std::is_same_v<T, std::unique_ptr<Object>>) {
          return {std::make_unique<Object>(*data), value.python_type};
        } else {
          return {data, value.python_type};
        }
      },
      value.data);
}

}  // namespace statedict::detail

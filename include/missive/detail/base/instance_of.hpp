// InstanceOf<T, std::optional>: whether T is that class template, with any arguments.
#pragma once

namespace missive::detail {

template <class T, template <class...> class Template>
inline constexpr bool isInstanceOf = false;

template <template <class...> class Template, class... Arguments>
inline constexpr bool isInstanceOf<Template<Arguments...>, Template> = true;

template <class T, template <class...> class Template>
concept InstanceOf = isInstanceOf<T, Template>;

} // namespace missive::detail

// RetryingMap: an ordered map that waits for memory when there is none. See allocation.hpp.
//
// It is the part of std::map that the engine needs. Each type of std::map takes g++ a tenth of a
// second to compile, and the engine has some thirty.
//
// Threads: one at a time. An entry stays where it is until it is erased, even if the map moves.
#pragma once

#include <concepts>
#include <cstddef>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/search_tree.hpp>

namespace missive::detail {

template <class Key, class Value>
class RetryingMap {
public:
    struct Entry {
        const Key first;
        Value second;
    };

private:
    using Lookup =
        std::conditional_t<std::same_as<Key, std::string>, std::string_view,
                           std::conditional_t<std::is_trivially_copyable_v<Key>, Key, const Key&>>;

    struct Node : SearchTree::Node, RetryingNew {
        template <class... Args>
        explicit Node(const Key& key, Args&&... args)
            : entry{key, Value(std::forward<Args>(args)...)} {
            this->key = static_cast<const void*>(&entry.first);
        }

        Entry entry;
    };

public:
    // Like a pointer, it gives write access even through a const map.
    struct Iterator {
        Entry& operator*() const noexcept { return static_cast<Node*>(node)->entry; }
        Entry* operator->() const noexcept { return &**this; }
        Iterator& operator++() noexcept { return *this = {SearchTree::next(node)}; }
        Iterator operator++(int) noexcept { return {std::exchange(node, SearchTree::next(node))}; }
        bool operator==(const Iterator&) const = default;

        SearchTree::Node* node = nullptr;
    };

    struct Emplaced {
        Iterator first;
        bool second; // whether the entry is new
    };

    RetryingMap() = default;
    RetryingMap(RetryingMap&& other) noexcept : tree_(std::exchange(other.tree_, {})) {}
    RetryingMap& operator=(RetryingMap&& other) noexcept {
        clear();
        tree_ = std::exchange(other.tree_, {});
        return *this;
    }
    ~RetryingMap() { clear(); }

    bool empty() const noexcept { return tree_.size() == 0; }
    std::size_t size() const noexcept { return tree_.size(); }
    Iterator begin() const noexcept { return {tree_.first()}; }
    Iterator end() const noexcept { return {}; }
    Entry& back() const noexcept { return *Iterator{tree_.last()}; }

    // The first entry with that key.
    Iterator find(Lookup key) const noexcept { return {tree_.find<Key, Lookup>(key)}; }
    Iterator lowerBound(Lookup key) const noexcept {
        return {tree_.bound<Key, Lookup>(key, false)};
    }
    bool contains(Lookup key) const noexcept { return find(key) != end(); }

    // The key must be there.
    Value& at(Lookup key) const noexcept { return find(key)->second; }

    // These three throw only what copying the key or making the value does.

    Value& operator[](const Key& key) { return tryEmplace(key).first->second; }

    template <class... Args>
    Emplaced tryEmplace(const Key& key, Args&&... args) {
        const Iterator found = find(key);
        return {found != end() ? found : append(key, std::forward<Args>(args)...), found == end()};
    }

    // Adds an entry behind any others with that key, as std::multimap would.
    template <class... Args>
    Iterator append(const Key& key, Args&&... args) {
        Node* const node = new Node(key, std::forward<Args>(args)...);
        const bool goesLast = empty() || *static_cast<const Key*>(tree_.last()->key) <= key;
        tree_.insert(*node, goesLast ? nullptr : tree_.bound<Key, Lookup>(key, true));
        return {node};
    }

    // Returns whether there was an entry.
    bool erase(Lookup key) noexcept {
        const Iterator found = find(key);
        if (found != end()) {
            erase(found);
        }
        return found != end();
    }

    void erase(Iterator place) noexcept {
        tree_.remove(*place.node);
        dispose(place.node);
    }

    // Returns how many it has erased.
    template <std::predicate<const Entry&> Filter>
    std::size_t eraseIf(const Filter& filter) noexcept {
        const std::size_t before = size();
        for (Iterator next = begin(); next != end();) {
            if (const Iterator each = next++; filter(*each)) {
                erase(each);
            }
        }
        return before - size();
    }

    void clear() noexcept { tree_.clear(&dispose); }

    // Erases the entry and returns its value, which is value-initialized if there is none.
    Value take(Lookup key) noexcept {
        const Iterator found = find(key);
        if (found == end()) {
            return {};
        }
        Value value = std::move(found->second);
        erase(found);
        return value;
    }

private:
    [[gnu::noinline]] static void dispose(SearchTree::Node* node) noexcept {
        delete static_cast<Node*>(node);
    }

    SearchTree tree_;
};

} // namespace missive::detail

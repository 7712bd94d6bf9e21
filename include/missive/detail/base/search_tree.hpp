// SearchTree: keeps nodes in the order of their keys, as an AVL tree.
//
// It knows nothing of values, and only searching needs the type of the keys. So it is compiled once
// for all the maps that are built on it.
//
// Threads: one at a time. Ownership: none; its user makes and frees the nodes.
#pragma once

#include <compare>
#include <cstddef>
#include <utility>

namespace missive::detail {

class SearchTree {
public:
    struct Node {
        const void* key = nullptr;
        Node* left = nullptr;
        Node* right = nullptr;
        Node* parent = nullptr;
        int height = 1;
    };

    std::size_t size() const noexcept { return size_; }

    // These give null if there is no such node.

    // The first whose key is not less than `key`, or with `isStrict`, is greater.
    template <class Key, class Lookup>
    [[gnu::noinline]] Node* bound(Lookup key, bool isStrict) const noexcept {
        Node* found = nullptr;
        for (Node* node = root_; node != nullptr;) {
            const auto order = *static_cast<const Key*>(node->key) <=> key;
            const bool qualifies = isStrict ? order > 0 : order >= 0;
            found = qualifies ? node : found;
            node = qualifies ? node->left : node->right;
        }
        return found;
    }
    template <class Key, class Lookup>
    [[gnu::noinline]] Node* find(Lookup key) const noexcept {
        Node* const found = bound<Key, Lookup>(key, false);
        return found != nullptr && *static_cast<const Key*>(found->key) == key ? found : nullptr;
    }
    [[gnu::noinline]] Node* first() const noexcept { return outermost(root_, &Node::left); }
    Node* last() const noexcept { return last_; }
    [[gnu::noinline]] static Node* next(Node* node) noexcept {
        if (node->right != nullptr) {
            return outermost(node->right, &Node::left);
        }
        while (node->parent != nullptr && node == node->parent->right) {
            node = node->parent;
        }
        return node->parent;
    }

    // Places a new node just before `successor`, or last if that is null.
    [[gnu::noinline]] void insert(Node& node, Node* successor) noexcept {
        Node* const before =
            successor ? outermost(successor->left, &Node::right) : std::exchange(last_, &node);
        node.parent = before != nullptr ? before : successor;
        if (node.parent == nullptr) {
            root_ = &node;
        } else {
            (before != nullptr ? before->right : successor->left) = &node;
        }
        ++size_;
        rebalance(node.parent);
    }

    [[gnu::noinline]] void remove(Node& node) noexcept {
        if (&node == last_) { // it has nothing to its right, and so at most one node to its left
            last_ = node.left != nullptr ? node.left : node.parent;
        }
        // A node with two children gives its place to its successor, which has at most one.
        Node& leaving = node.left && node.right ? *next(&node) : node;
        Node* const shrunk = leaving.parent == &node ? &leaving : leaving.parent;
        replace(leaving, leaving.left != nullptr ? leaving.left : leaving.right);
        if (&leaving != &node) {
            leaving.height = node.height;
            adopt(leaving, &Node::left, node.left);
            adopt(leaving, &Node::right, node.right);
            replace(node, &leaving);
        }
        --size_;
        rebalance(shrunk);
    }

    // The tree is empty before the first node is disposed of.
    [[gnu::noinline]] void clear(void (*dispose)(Node*)) noexcept {
        Node* node = root_;
        *this = {};
        while (node != nullptr) {
            Node* const left = node->left;
            Node* const rest = left != nullptr ? left : node->right;
            if (left != nullptr) { // rotate it to the top, so that no stack is needed
                node->left = left->right;
                left->right = node;
            } else {
                dispose(node);
            }
            node = rest;
        }
    }

private:
    using Side = Node* Node::*;

    static Node* outermost(Node* node, Side side) noexcept {
        while (node != nullptr && node->*side != nullptr) {
            node = node->*side;
        }
        return node;
    }

    static int heightOf(const Node* node) noexcept { return node != nullptr ? node->height : 0; }

    static void measure(Node& node) noexcept {
        node.height = 1 + heightOf(leanOf(node) > 0 ? node.left : node.right);
    }

    static int leanOf(const Node& node) noexcept {
        return heightOf(node.left) - heightOf(node.right);
    }

    static void adopt(Node& parent, Side side, Node* child) noexcept {
        parent.*side = child;
        if (child != nullptr) {
            child->parent = &parent;
        }
    }

    void replace(const Node& old, Node* substitute) noexcept {
        Node* const parent = old.parent;
        if (parent == nullptr) {
            root_ = substitute;
        } else {
            (parent->left == &old ? parent->left : parent->right) = substitute;
        }
        if (substitute != nullptr) {
            substitute->parent = parent;
        }
    }

    // The child on the side `up` takes the place of `node`, which goes to the side `down`.
    [[gnu::noinline]] Node* rotate(Node& node, Side up, Side down) noexcept {
        Node& child = *(node.*up);
        replace(node, &child);
        adopt(node, up, child.*down);
        adopt(child, down, &node);
        measure(node);
        measure(child);
        return &child;
    }

    // A subtree of `node` has grown or shrunk by one level. Goes up while that changes a height.
    [[gnu::noinline]] void rebalance(Node* node) noexcept {
        while (node != nullptr) {
            const int oldHeight = node->height;
            if (const int lean = leanOf(*node); lean > 1 || lean < -1) {
                const Side high = lean > 0 ? &Node::left : &Node::right;
                const Side low = lean > 0 ? &Node::right : &Node::left;
                if (lean * leanOf(*(node->*high)) < 0) {
                    rotate(*(node->*high), low, high);
                }
                node = rotate(*node, high, low);
            }
            measure(*node);
            node = node->height != oldHeight ? node->parent : nullptr;
        }
    }

    Node* root_ = nullptr;
    Node* last_ = nullptr; // deadlines and tickets mostly come in order
    std::size_t size_ = 0;
};

} // namespace missive::detail

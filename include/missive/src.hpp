// The engine, for a program that defines MISSIVE_SEPARATE_COMPILATION. Include this in one file.
//
// The rest of the program reaches the engine only through the functions below, the seams. Each is a
// template with an unused parameter. So by default it is compiled in the files that call it, and
// with that macro they see only its declaration, and link with what is instantiated here.
#pragma once

#include <missive/addons/files/files_impl.hpp>
#include <missive/detail/base/cores.hpp>
#include <missive/detail/env/env_engine.hpp>
#include <missive/detail/env/pool_platform.hpp>
#include <missive/testing/sim_world.hpp>
#include <missive/transport/tcp_network.hpp>

#if defined(MISSIVE_WITH_TLS)
#include <missive/transport/tls_src.hpp>
#endif

namespace missive::detail {

template std::unique_ptr<Engine> startEngine(const RpcEnvConfig&, const MakePlatform&,
                                             const Policies&);
template Platform makePoolPlatform(const RpcEnvConfig&);
template std::size_t usableCores();
template Metrics metricsOf(Engine&);

template std::string writeRef(Target*, const DecoderTable&);
template Ptr<Target> readRef(std::string_view, std::span<const EncoderRow>);

template FileServer& fileServerOf(const AnyEnv&, FileServerSlot&);
template FileChannel openChannelOn(const AnyEnv&, std::string_view);
template Future<void> downloadOn(const AnyEnv&, std::string_view, const FilePath&, OnProgress);

template Ptr<AbstractTransport> makeTcpTransport(TcpOptions);
template std::vector<std::string> askSystemResolver(const std::string&);

template std::unique_ptr<sim::World> sim::makeWorld(const std::shared_ptr<Scheduler>&,
                                                    const SimOptions&);

} // namespace missive::detail

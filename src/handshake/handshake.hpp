#pragma once

#include "handshake/engine.hpp"
#include "handshake/protocol.hpp"
#include "transport/multirail/pairing.hpp"

namespace belay::detail {

/// Agrees with a peer on version, secret and transport. client.cpp and server.cpp each have one end's steps.
class Handshake : Immovable {
public:
    /// `address` says which transport, if any, this end requires.
    Handshake(Engine& engine, std::unique_ptr<Stream> stream, Address address);
    ~Handshake();

    /// The caller enforces `deadline`.
    Task<Connection> run_as_client(TimePoint deadline, std::string greeting);
    /// `screen` may be null.
    Task<Connection> run_as_server(std::shared_ptr<const Screen> screen);

    /// Since when the peer has owed a message, or `never` if it is this end's turn.
    TimePoint waiting_since() const noexcept { return waiting_since_; }
    bool has_input() const noexcept { return stream_->has_input(); }
    bool has_slot() const noexcept { return has_slot_; }

private:
    /// What the ends have told each other of their ports, for the present transport.
    struct Rails {
        std::unique_ptr<Ports> ports;
        multirail::Pairing pairing;
        bool several;
        multirail::PortPair pair{};  // That of the setup.
    };

    Task<> authenticate_server();
    Task<std::optional<Error>> try_transport(std::string_view name, bool is_last);
    Duration time_to_probe(bool is_last) const noexcept;
    Task<std::optional<Error>> try_ports(std::unique_ptr<Ports> ports, bool is_last);
    Task<std::optional<Error>> try_setup(bool is_last, Duration longest_probe);
    std::optional<Error> refusal_in(const HandshakeMessage& reply, Step expected);
    Task<std::optional<Error>> probe(Duration limit);
    Task<Result<HandshakeMessage>> receive_result();

    Task<> authenticate_client();
    Task<> screen_client(const Screen& screen);
    Task<> negotiate_transport(HandshakeMessage message);
    Task<HandshakeMessage> answer(Step step, Blob request);
    Blob answer_ports(Transport& transport, ConstBytes request);

    TransportName padded_transport() const noexcept;
    Blob list_of(const Ports& ports, bool named) const;
    /// Returns the peer's ports, and whether it has named them.
    std::pair<std::vector<Port>, bool> ports_in(ConstBytes list) const;

    /// Returns as much of `text` as a message has room for.
    static Blob text_blob(std::string_view text);
    Task<> send(Step step, Blob body);
    Task<> refuse(Error error);
    /// Throws if the peer refuses, is not Belay, speaks another version, or has gone.
    Task<HandshakeMessage> receive();
    Task<Blob> receive(Step expected);
    Task<> read(Bytes bytes, ConstBytes expected_start);

    /// Returns our hello, with `tail`.
    Blob hello_with(const HelloTail& tail) const;
    /// Takes note of the peer's hello, and returns its tail, which is all zeroes if there is none.
    HelloTail on_hello(ConstBytes hello);

    /// Reserves one of Options::max_connections, or throws `refused`.
    void reserve_slot();
    void check_secrets_agree() const;
    /// Whether the peer may choose a transport that is closed to strangers.
    bool trusts_peer() const;
    Connection finish(bool is_client);
    std::unique_ptr<Link> finish_bond(bool is_client, Liveness liveness);

    Engine& engine_;
    const Options& options_;
    std::unique_ptr<Stream> stream_;
    const std::string peer_;
    Address address_;
    Hello ours_;
    Hello theirs_{};
    std::uint64_t abilities_ = 0;  // Both ends have these.
    bool relayed_ = false;
    std::string greeting_;
    std::string transport_;
    std::shared_ptr<LinkSetup> setup_;  // A step on another thread shares it.
    std::optional<Rails> rails_;
    TimePoint deadline_ = never;
    TimePoint waiting_since_ = never;
    std::string rejections_;          // Says why each earlier transport was not chosen.
    std::string required_transport_;  // The server has insisted on this one.
    bool has_slot_ = false;
    bool peer_is_belay_ = false;
};

}  // namespace belay::detail

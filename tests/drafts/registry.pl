#!/usr/bin/perl
# A stand-in for an OCI registry that, like ghcr.io, wants a token even for public features and
# keeps its blobs on another host. It publishes each folder beside it as own/<folder>:1.
use strict;
use warnings;
use Digest::SHA qw(sha256_hex);
use IO::Socket::INET;
use JSON::PP;

my (%blobs, %manifests);
chdir($0 =~ s{/[^/]*$}{}r) or die;
for my $name (grep { -d } glob '*') {
    my $archive = `tar -c -C $name .`;
    my $digest = 'sha256:' . sha256_hex($archive);
    $blobs{$digest} = $name eq 'tampered' ? "$archive\0" : $archive;
    my $type = $name eq 'image' ? 'application/vnd.oci.image.layer.v1.tar' : 'application/vnd.devcontainers.layer.v1+tar';
    my $manifest = encode_json({
        schemaVersion => 2,
        mediaType => 'application/vnd.oci.image.manifest.v1+json',
        config => { mediaType => 'application/vnd.devcontainers', digest => 'sha256:' . sha256_hex(''), size => 0 },
        layers => [ { mediaType => $type, digest => $digest, size => length $archive } ],
    });
    my $own = 'sha256:' . sha256_hex($manifest);
    $manifests{"$name/$_"} = $manifest for '1', 'latest', $own, 'sha256:' . '0' x 64;
    print "$name\@$own\n";
}

sub answer {
    local $_ = shift;
    return /^authorization:/im ? (400, '', '') : (200, '', $blobs{$1}) if m{^GET /store/(\S+)};
    return (200, '', scalar `tar -cz -C $1 .`) if m{^GET /devcontainer-feature-(\w+)\.tgz};
    if (m{^GET /token\?service=stand-in&scope=repository%3aown%2f(\w+)%3apull }i) {
        return $1 eq 'private' ? (403, '', '') : (200, '', qq({"token": "for-$1"}));
    }
    my ($name, $kind, $version) = m{^GET /v2/own/(\w+)/(manifests|blobs)/(\S+)} or return (404, '', '');
    my $challenge = qq(realm="http://127.0.0.1:5000/token",service="stand-in",scope="repository:own/$name:pull");
    return (401, "WWW-Authenticate: Bearer $challenge\r\n", '') unless /^authorization: Bearer for-$name\r$/im;
    return (307, "Location: http://127.0.0.2:5000/store/$version\r\n", '') if $kind eq 'blobs';
    my $manifest = m{^accept:.*vnd\.oci\.image\.manifest}im && $manifests{"$name/$version"};
    return $manifest ? (200, '', $manifest) : (404, '', '');
}

my $server = IO::Socket::INET->new(LocalPort => 5000, Listen => 8, ReuseAddr => 1) or die $!;
close STDOUT;
exit if fork;
close STDERR;
while (my $client = $server->accept) {
    my ($status, $headers, $body) = answer(scalar do { local $/ = "\r\n\r\n"; <$client> });
    print $client "HTTP/1.1 $status -\r\n${headers}Content-Length: ${\ length $body}\r\nConnection: close\r\n\r\n$body";
}
